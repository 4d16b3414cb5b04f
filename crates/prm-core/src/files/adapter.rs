//! PEFT's adapter files.

use std::path::Path;

use serde_json::json;

use super::{Base, write_json};
use crate::{LoraConfig, ModelError};

pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
/// PEFT's wrapper, around a task model, around the decoder.
pub const ADAPTER_PREFIX: &str = "base_model.model.model.";

/// Writes `adapter_config.json`, for PEFT's sake: loading reads the same facts from `prm.json`.
pub fn write_adapter_config(
    folder: &Path,
    (lora, targets): (&LoraConfig, &[String]),
    layers: usize,
    base: Option<&Base>,
) -> Result<(), ModelError> {
    let config = json!({
        "peft_type": "LORA",
        "base_model_name_or_path": base.map(|base| &base.model),
        "revision": base.and_then(|base| base.revision.as_ref()),
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": targets,
        "layers_to_transform": (0..layers).collect::<Vec<_>>(),
        "layers_pattern": "layers",
    });
    write_json(&folder.join("adapter_config.json"), &config)
}
