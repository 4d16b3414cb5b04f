"""A sequence classifier, an implicit PRM and a judge, as transformers computes them.

As a script, it compares prm's implicit PRM with that on two real models.
"""

import argparse
import itertools
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers

import reference

BETA = 0.05
PROMPT = "{problem}\n{previous}\nIs this right? {step}"


def load(name: str | Path, task: str = "CausalLM") -> Any:
    return getattr(transformers, f"AutoModelFor{task}").from_pretrained(
        name, dtype=torch.float32
    )


@torch.inference_mode()
def implicit_logits(
    model: str | Path, base: str | Path, rows: list[reference.Row]
) -> list[list[float]]:
    """For a tokenizer that adds no BOS."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
        model
    ).backend_tokenizer
    models = load(model), load(base)
    layout = {"before_problem": "", "after_problem": "\n\n", "after_step": "\n\n"}
    results = []
    for row in rows:
        whole, problem = (
            reference.encode(tokenizer, it, layout) for it in [row, row | {"steps": []}]
        )
        ids = torch.tensor([whole.ids])
        own, theirs = (
            it(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
            for it in models
        )
        spans = itertools.pairwise([len(problem.ids) - 1, *whole.reads])
        results.append(
            [BETA * (own - theirs)[start:end].sum().item() for start, end in spans]
        )
    return results


def chat_ids(tokenizer: Any, *said: str) -> Any:
    turns = [
        {"role": role, "content": it}
        for role, it in zip(["user", "assistant"], said, strict=False)
    ]
    text = tokenizer.apply_chat_template(
        turns, tokenize=False, add_generation_prompt=len(said) == 1
    )
    return torch.tensor([tokenizer.encode(text, add_special_tokens=False)])


@torch.inference_mode()
def judge_logits(folder: Path, rows: list[reference.Row]) -> list[list[float]]:
    """The tiny tokenizer starts Yes and No with their first letters."""
    model, tokenizer = (
        load(folder),
        transformers.PreTrainedTokenizerFast.from_pretrained(folder),
    )

    def ask(problem: str, steps: list[str]) -> float:
        text = PROMPT.format(
            problem=problem, previous="|".join(steps[:-1]), step=steps[-1]
        )
        logits = model(chat_ids(tokenizer, text.strip())).logits[0, -1]
        yes, no = (
            logits[tokenizer.convert_tokens_to_ids(list(it))].logsumexp(0)
            for it in ["Yy", "Nn"]
        )
        return float(yes - no)

    return [
        [ask(row["problem"], row["steps"][: at + 1]) for at in range(len(row["steps"]))]
        for row in rows
    ]


def write(out: Path, chat: Path, rows: list[reference.Row]) -> None:
    """Two more models with the tokenizer of `chat`, and what all three give."""
    torch.manual_seed(1)
    for name, task in [
        ("reference", "CausalLM"),
        ("classifier", "SequenceClassification"),
    ]:
        config = transformers.AutoConfig.from_pretrained(
            chat, num_labels=1, tie_word_embeddings=False
        )
        model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
        for key, parameter in model.named_parameters():
            torch.nn.init.normal_(parameter, mean=float("norm" in key), std=0.25)
        model.to(torch.bfloat16).save_pretrained(out / name)
        for file in [*chat.glob("tokenizer*"), *chat.glob("*.jinja")]:
            shutil.copy(file, out / name)
    classifier = load(out / "classifier", "SequenceClassification")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(chat)
    replies = [
        chat_ids(tokenizer, row["problem"], "\n\n".join(row["steps"])) for row in rows
    ]
    expected = {
        "classifier": [classifier(ids).logits.item() for ids in replies],
        "implicit": implicit_logits(chat, out / "reference", rows),
        "judge": judge_logits(chat, rows),
    }
    (out / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prm", required=True, help="the prm binary")
    parser.add_argument("--input", type=Path, required=True, help="rows with `steps`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--reference", default="HuggingFaceTB/SmolLM2-135M")
    args = parser.parse_args()

    rows = [json.loads(line) for line in args.input.read_text().splitlines()]
    flags = [
        "--model",
        args.model,
        "--reference",
        args.reference,
        "--input",
        args.input,
    ]
    lines = subprocess.check_output([args.prm, "score", *flags]).splitlines()
    ours = [logit for line in lines for logit in json.loads(line)["step_logits"]]
    theirs = itertools.chain(*implicit_logits(args.model, args.reference, rows))
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(
        f"{len(ours)} step logits, up to {max(map(abs, ours)):.2f}, differ by at most {gap:.1e}"
    )
    raise SystemExit(gap > 1e-4)


if __name__ == "__main__":
    main()
