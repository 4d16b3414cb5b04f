"""Figures of rules that read nothing: what a reward model has to beat."""

import argparse
import itertools
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]
LENGTHS: dict[str, Callable[[Row], int]] = {
    "steps": lambda row: len(row["steps"]),
    "problem's characters": lambda row: len(row["problem"]),
    "solution's characters": lambda row: sum(map(len, row["steps"])),
}
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def counts(row: Row) -> list[float]:
    text = " ".join(row["steps"]).replace(",", "")
    given = set(NUMBER.findall(row["problem"].replace(",", "")))
    numbers = NUMBER.findall(text)
    return [
        len(text),
        len(re.findall(r"[.!?](?:\s|$)", text)),
        text.count("="),
        len(re.findall(r"[-+*/]", text)),
        len(numbers),
        len(set(numbers) - given),
        len(given - set(numbers)),
        sum("." in number for number in numbers),
        any("." in number for number in numbers[-1:]),
    ]


def fit_counts(rows: list[Row]) -> Callable[[Row], float]:
    """A logistic regression on the counts, by Newton's method."""
    x = np.array([[1, *counts(row)] for row in rows], float)
    y, weights = np.array([row["correct"] for row in rows], float), np.zeros(x.shape[1])
    for _ in range(10):
        p = 1 / (1 + np.exp(-x @ weights))
        weights += np.linalg.solve(x.T * (p * (1 - p)) @ x, x.T @ (y - p))
    return lambda row: float(1 / (1 + np.exp(-weights @ [1, *counts(row)])))


def solutions(prm: Path, path: Path) -> list[Row]:
    command = [str(prm), "data", "convert", str(path), "--to", "solutions"]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def evaluate(prm: Path, kind: str, path: Path, scores: list[list[float]]) -> Row:
    lines = "".join(json.dumps({"step_scores": row}) + "\n" for row in scores)
    command = [str(prm), "eval", kind, "--data", str(path), "--scores", "-", "--json"]
    return dict(json.loads(subprocess.check_output(command, input=lines.encode())))


def figure(report: Row, key: str) -> str:
    low, high = report["intervals"][key]
    return f"{key} {report[key]:.1f} [{low:.1f}, {high:.1f}]"


def shortness(length: Callable[[Row], int]) -> Callable[[Row], float]:
    return lambda row: 1 / (1 + length(row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prm", type=Path, required=True, help="the prm binary")
    parser.add_argument("--outcomes", type=Path, required=True, help="for the AUC")
    parser.add_argument("--first-errors", type=Path, required=True, help="for the F1")
    parser.add_argument("--train", type=Path, help="outcomes to fit the counts on")
    args = parser.parse_args()

    rows = solutions(args.prm, args.outcomes)
    rules = {f"fewer {name}": shortness(length) for name, length in LENGTHS.items()}
    if args.train:
        rules["nine counts"] = fit_counts(solutions(args.prm, args.train))
    for name, rule in rules.items():
        scores = [[rule(row)] * len(row["steps"]) for row in rows]
        report = evaluate(args.prm, "outcome", args.outcomes, scores)
        print(
            f"{name}: {figure(report, 'auc')}, {figure(report, 'within_problem_auc')}"
        )

    # The best rule on the benchmark itself, so a ceiling for rules of this kind.
    steps = [len(row["steps"]) for row in solutions(args.prm, args.first_errors)]
    results = []
    for longest, blamed in itertools.product(range(1, 9), range(4)):
        scores = [[float(n <= longest or t != blamed) for t in range(n)] for n in steps]
        report = evaluate(args.prm, "first-error", args.first_errors, scores)
        results.append((report["f1"], longest, blamed, figure(report, "f1")))
    _, longest, blamed, f1 = max(results)
    print(f"blame step {blamed + 1} if there are over {longest}: {f1}")


if __name__ == "__main__":
    main()
