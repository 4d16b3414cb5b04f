"""Scoring through the installed wheel against the command, in turns, on one model."""

import argparse
import tempfile
import time
from pathlib import Path

import prm_rs

import samples
from bench import BACKBONE
from sides import Sides, Work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prm", type=Path, required=True, help="the prm binary")
    parser.add_argument("--data", type=Path, required=True, help="the data folder")
    args = parser.parse_args()

    rows = samples.solutions(args.data / "gsm8k-outcomes/train.jsonl")[:48]
    problems, steps = ([row[key] for row in rows] for key in ["problem", "steps"])
    with tempfile.TemporaryDirectory() as scratch:
        sides = Sides(args.prm, BACKBONE, "cpu", Path(scratch))
        scorer = prm_rs.Scorer(sides.model("Frozen"))
        scorer.score(["1 + 1?"], ["2"])
        for _ in range(3):
            command = sides.ours(Work("score", rows, {})).seconds
            started = time.perf_counter()
            scorer.score(problems, steps, progress=False)
            wheel = time.perf_counter() - started
            print(f"the command {command:.2f} s, the wheel {wheel:.2f} s")


if __name__ == "__main__":
    main()
