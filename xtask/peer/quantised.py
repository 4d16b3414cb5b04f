"""int8 against llama.cpp's Q8_0 and PyTorch's f32, all three in turn on SmolLM2-360M."""

import json
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import llama_cpp
from server import largest_gap
from sides import Sides, Work

BACKBONE = "HuggingFaceTB/SmolLM2-360M"
# The model has no chat template, so this is the whole prompt: 31 tokens.
PROBLEM = (
    "A baker fills 14 trays with 12 rolls each, and sells 95 of them before noon. "
    "How many rolls are left?"
)
PROMPT_TOKENS = 31
NEW_TOKENS = 64
HEADER = "\n| Work | prm, tokens/s | Peer | Its tokens/s | Ratio |\n" + "|---" * 5 + "|"


def row(work: str, ours: list[float], peer: str, theirs: list[float]) -> None:
    turns = ", ".join(f"{a / b:.2f}" for a, b in zip(ours, theirs, strict=True))
    ratio = f"{max(ours) / max(theirs):.2f}x ({turns})"
    print(
        f"| {work} | {max(ours):.1f} | {peer} | {max(theirs):.1f} | {ratio} |",
        flush=True,
    )


def score(sides: Sides, work: Work, runs: int) -> bool:
    """Prints the rows for scoring, and says whether f32 agrees with PyTorch."""
    gguf = llama_cpp.quantised(BACKBONE, sides.scratch)
    trial = partial(llama_cpp.prompt_speed, gguf, [512])
    setting = llama_cpp.fastest("prompts", llama_cpp.settings(31, 512, 2048), trial)
    speeds: dict[str, list[float]] = {"int8": [], "f32": [], "torch": [], "llama": []}
    for _ in range(runs):
        results = {"torch": sides.theirs(work), "f32": sides.ours(work)}
        results["int8"] = sides.ours(work, "--dtype=int8")
        lengths = results["torch"].lengths
        for name, result in results.items():
            speeds[name].append(sum(lengths) / result.seconds)
        speeds["llama"].append(llama_cpp.prompt_speed(gguf, lengths, setting))

    name = f"Scoring {len(lengths)} unshared rows, {sum(lengths):,} tokens"
    row(f"{name}, int8", speeds["int8"], f"llama.cpp `{setting}`", speeds["llama"])
    row("The same", speeds["int8"], "PyTorch", speeds["torch"])
    row("The same, f32", speeds["f32"], "PyTorch", speeds["torch"])
    gaps = {
        dtype: largest_gap([results[dtype].numbers], [results["torch"].numbers])
        for dtype in ["f32", "int8"]
    }
    print(f"| Largest difference in a logit: {gaps} |", flush=True)
    return gaps["f32"] <= 1e-4


def decoding_speed(prm: Path, judge: Path, samples: int) -> float:
    """Tokens a second. A run that stops at the first token takes the prompt's time out."""

    def run(tokens: int) -> tuple[int, float]:
        flags = ["--model", judge, "--policy", BACKBONE, "--dtype=int8", "--system="]
        flags += ["--problem", PROBLEM, f"-n{samples}", f"--max-new-tokens={tokens}"]
        # Spares the reward model its work, which is not timed.
        flags += ["--max-tokens=1", "--temperature=1", "--json"]
        command = [str(prm), "search", "best-of-n", *map(str, flags)]
        found = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        return found["tokens"], found["sampling_seconds"]

    (first, start), (tokens, seconds) = run(1), run(1 + NEW_TOKENS)
    return (tokens - first) / (seconds - start)


def decode(sides: Sides, runs: int) -> None:
    gguf = llama_cpp.quantised(BACKBONE, sides.scratch)
    for samples, name in [(1, "one row"), (16, "16 samples of one prompt")]:
        theirs = partial(llama_cpp.decoding_speed, gguf, samples, PROMPT_TOKENS)
        setting = llama_cpp.fastest(name, llama_cpp.settings(31), partial(theirs, 32))
        ours = partial(decoding_speed, sides.prm, sides.model("Frozen"), samples)
        turns = [(ours(), theirs(NEW_TOKENS, setting)) for _ in range(runs)]
        mine, others = map(list, zip(*turns, strict=True))
        row(f"Decoding {name}, int8", mine, f"llama.cpp `{setting}`", others)


def measure(sides: Sides, work: Work, name: str, runs: int) -> bool:
    """Prints a table for `int8-score` or `int8-decode`, and says if the sides agree."""
    sides = replace(sides, backbone=BACKBONE, models={})
    print(HEADER)
    if name == "int8-score":
        return score(sides, work, runs)
    decode(sides, runs)
    return True
