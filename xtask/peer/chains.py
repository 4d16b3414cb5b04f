"""prm's time and memory on one long solution, and what `--dry-run` expected."""

import json
from pathlib import Path

from tokenizers import Tokenizer

from processes import finish, start
from samples import Row
from sides import Sides, Work

RECOMPUTE = "--set=training.gradient_checkpointing=true"
CASES = [
    ("score", "Frozen", 1600, []),
    ("score", "Frozen", 16384, []),
    ("train", "Lora", 800, []),
    ("train", "Lora", 800, [RECOMPUTE]),
    ("train", "Lora", 8192, [RECOMPUTE]),
    ("train", "Full", 800, []),
    ("train", "Full", 800, [RECOMPUTE]),
]


def chain(rows: list[Row], tokens: int, model: Path) -> tuple[Row, int]:
    """The first problem, with real steps one after another up to so many tokens."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    separator = len(tokenizer.encode("\n\n").ids)
    texts, length = [], 0
    for text in [rows[0]["problem"], *(step for row in rows for step in row["steps"])]:
        if length >= tokens:
            break
        texts.append(text)
        length += len(tokenizer.encode(text).ids) + separator
    return {"problem": texts[0], "steps": texts[1:], "correct": True}, length


def measure(sides: Sides, rows: list[Row]) -> None:
    print("\n| Work | Tokens | Seconds | Peak GB | Estimated GB |\n" + "|---" * 5 + "|")
    for task, tuning, tokens, flags in CASES:
        row, length = chain(rows, tokens, sides.model("Frozen"))
        work, name, estimate = Work(task, [row], {}, tuning), "Scoring", ""
        if task == "score":
            result = sides.ours(work, f"--max-tokens={length}")
        else:
            # LCA needs a wrong solution too.
            work.rows.append({"problem": "1 + 1?", "steps": ["3"], "correct": False})
            flags = [*flags, f"--set=model.max_tokens={length}"]
            flags.append(f"--set=training.micro_batch_tokens={length}")
            result = sides.ours(work, *flags)
            name = f"An update, `{tuning}`" + (
                ", gradient checkpointing" if RECOMPUTE in flags else ""
            )
            command = sides.train_command(work, sides.fresh("run"))
            process = start(*command, *flags, "--dry-run")
            assert process.stdout
            estimate = f"{json.load(process.stdout)['total'] / 1e9:.2f}"
            finish(process)
        figures = f"{result.seconds:.1f} | {result.peak_bytes / 1e9:.2f} | {estimate}"
        print(f"| {name} | {length:,} | {figures} |", flush=True)
