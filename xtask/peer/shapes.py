"""Writes a backbone of Qwen2.5's shape with random weights: shapes.py SHAPE FOLDER."""

import sys
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoModel, Qwen2Config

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
}


def main(shape: str, folder: Path) -> None:
    torch.manual_seed(0)
    config = Qwen2Config(**dict(zip(KEYS, SHAPES[shape], strict=True)))
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModel.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate([*WORDS, "\n\n", "?"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(" +"), "removed")
    tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
