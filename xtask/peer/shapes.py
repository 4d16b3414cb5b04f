"""Writes a backbone of a Qwen's shape with random weights: shapes.py SHAPE FOLDER."""

import sys
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModel

from samples import WORDS

KEYS = [
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
]
SHAPES = {
    # For trying the benchmark itself.
    "tiny": [2, 32, 64, 2, 1, 1024],
    "0.5B": [24, 896, 4864, 14, 2, 151936],
    "1.5B": [28, 1536, 8960, 12, 2, 151936],
    "7B": [28, 3584, 18944, 28, 4, 152064],
    "3.5-0.8B": [24, 1024, 3584, 8, 2, 248320],
}
QWEN3_5 = {"model_type": "qwen3_5_text", "linear_num_value_heads": 16}


def main(shape: str, folder: Path) -> None:
    torch.manual_seed(0)
    family: dict[str, Any] = (
        QWEN3_5 if shape.startswith("3.5") else {"model_type": "qwen2"}
    )
    config = AutoConfig.for_model(
        **family, **dict(zip(KEYS, SHAPES[shape], strict=True))
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModel.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate([*WORDS, "\n\n", "?"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(" +"), "removed")
    tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
