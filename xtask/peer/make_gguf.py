"""Converts a Llama-architecture model with SmolLM2's tokenizer to f16 GGUF.

llama.cpp then runs the very weights that prm does, as a peer or as a remote policy.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor


def add_shape(writer: Any, config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or config
    scaled = config.get("rope_scaling") or rope.get("rope_type", "default") != "default"
    if config["model_type"] != "llama" or scaled:
        sys.exit("only Llama models with no rope scaling are converted")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])


def add_tokenizer(writer: Any, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=lambda token: ids[token])
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    # The merges, the chat template and the ids of BOS and EOS.
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def interleave(weight: Tensor, heads: int) -> Tensor:
    """transformers rotates a head's rows i and i + d/2; llama.cpp, 2i and 2i + 1."""
    halves = weight.reshape(heads, 2, len(weight) // heads // 2, -1)
    return halves.transpose(1, 2).reshape(weight.shape)


def add_tensors(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(folder.glob("model*.safetensors")):
        for name, weight in load_file(file).items():
            if "q_proj" in name:
                weight = interleave(weight, config["num_attention_heads"])
            elif "k_proj" in name:
                weight = interleave(weight, config["num_key_value_heads"])
            # llama.cpp wants its norms in f32.
            weight = weight.half() if weight.dim() == 2 else weight.float()
            renamed = names.get_name(name, try_suffixes=[".weight", ".bias"])
            writer.add_tensor(renamed, weight.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a Hub id or a folder")
    parser.add_argument("--out", type=Path, required=True, help="the GGUF file")
    args = parser.parse_args()

    folder = Path(args.model)
    if not folder.is_dir():
        files = ["config.json", "tokenizer*.json", "model*.safetensors"]
        folder = Path(snapshot_download(args.model, allow_patterns=files))
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(args.out, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder)
    add_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
