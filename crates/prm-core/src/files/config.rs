//! Hugging Face's `config.json`. A setting that changes the arithmetic is followed or refused.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{read_json, write_json};
use crate::nn::{DecoderConfig, LayerConfig, Rope};
use crate::{Dtype, ModelError};

const FILE: &str = "config.json";
/// More than any model has. It keeps a damaged number from asking for endless memory.
const MOST_LAYERS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub(super) path: PathBuf,
    pub(super) settings: Map<String, Value>,
}

impl ConfigFile {
    pub fn read(folder: &Path) -> Result<Self, ModelError> {
        let path = folder.join(FILE);
        Ok(Self { settings: read_json(&path)?, path })
    }

    /// Writes the settings of a bare decoder with only the first `layers` layers, and then `more`.
    pub fn write(&self, folder: &Path, layers: usize, more: Value) -> Result<(), ModelError> {
        let mut settings = self.settings.clone();
        for stale in ["architectures", "auto_map", "id2label", "label2id", "dtype", "torch_dtype"] {
            settings.shift_remove(stale);
        }
        settings.insert("num_hidden_layers".into(), layers.into());
        if let Some(Value::Array(types)) = settings.get_mut("layer_types") {
            types.truncate(layers);
        }
        settings.extend(more.as_object().cloned().unwrap_or_default());
        write_json(&folder.join(FILE), &settings)
    }

    /// The name of the family's class for a task in transformers, such as `LlamaForCausalLM`.
    pub fn class(&self, task: &str) -> Result<String, ModelError> {
        Ok(format!("{:?}For{task}", self.family()?))
    }

    pub fn ties_embeddings(&self) -> Result<bool, ModelError> {
        Ok(self.get("tie_word_embeddings")?.unwrap_or(false))
    }

    /// The type that it says the weights are stored in.
    pub fn dtype(&self) -> Dtype {
        let name = ["dtype", "torch_dtype"].into_iter().find_map(|key| self.settings.get(key));
        name.and_then(|name| name.as_str()?.parse().ok()).unwrap_or(Dtype::F32)
    }

    /// Whether the name of its class in transformers ends so.
    pub fn has_class(&self, end: &str) -> bool {
        let names = self.settings.get("architectures").and_then(Value::as_array);
        names.into_iter().flatten().filter_map(Value::as_str).any(|name| name.ends_with(end))
    }

    /// Dropout is not implemented. It does nothing when scoring, so only tuning asks for this.
    pub fn refuse_dropout(&self) -> Result<(), ModelError> {
        self.allow_only("attention_dropout", &[json!(0), json!(0.0)])
    }

    /// Keys that are absent take the defaults of the family's class in transformers.
    pub fn decoder(&self) -> Result<DecoderConfig, ModelError> {
        let family = self.family()?;
        self.allow_only("hidden_act", &[json!("silu"), json!("swish")])?;
        self.allow_only("partial_rotary_factor", &[json!(1), json!(1.0)])?;
        self.allow_only("rope_interleaved", &[json!(false)])?;
        self.allow_only("use_bidirectional_attention", &[json!(false)])?;
        self.allow_only("is_causal", &[json!(true)])?;
        self.allow_only("quantization_config", &[])?;
        self.allow_only("dual_chunk_attention_config", &[])?;

        let (width, heads): (usize, usize) =
            (self.required("hidden_size")?, self.required("num_attention_heads")?);
        let attention_bias = matches!(family, Family::Llama | Family::Qwen3)
            && self.get("attention_bias")?.unwrap_or(false);
        let head_size = if family == Family::Qwen3 { 128 } else { width / heads.max(1) };
        let layer = LayerConfig {
            width,
            mlp_width: self.required("intermediate_size")?,
            heads,
            key_heads: self.get("num_key_value_heads")?.unwrap_or(heads),
            head_size: self.get("head_dim")?.unwrap_or(head_size),
            norm_epsilon: self.get("rms_norm_eps")?.unwrap_or(1e-6),
            qkv_bias: attention_bias || family == Family::Qwen2,
            output_bias: attention_bias,
            mlp_bias: family == Family::Llama && self.get("mlp_bias")?.unwrap_or(false),
            qk_norm: family == Family::Qwen3,
        };
        if let Some(fault) = layer.fault() {
            return Err(ModelError::file(&self.path, fault));
        }
        Ok(DecoderConfig {
            vocabulary: self.required("vocab_size")?,
            context: self.get("max_position_embeddings")?.unwrap_or(2048),
            layer,
            windows: self.windows(family)?,
            rope: self.rope()?,
        })
    }

    fn family(&self) -> Result<Family, ModelError> {
        match self.required::<String>("model_type")?.as_str() {
            "llama" => Ok(Family::Llama),
            "mistral" => Ok(Family::Mistral),
            "qwen2" => Ok(Family::Qwen2),
            "qwen3" => Ok(Family::Qwen3),
            other => {
                let value = format!("{other:?} and not llama, mistral, qwen2 or qwen3");
                Err(ModelError::unsupported(&self.path, "model_type", value))
            }
        }
    }

    fn windows(&self, family: Family) -> Result<Vec<Option<usize>>, ModelError> {
        let layers: usize = self.required("num_hidden_layers")?;
        if !(1..=MOST_LAYERS).contains(&layers) {
            return Err(ModelError::unsupported(&self.path, "num_hidden_layers", layers));
        }
        // An absent window is the default one, while null means none.
        let window = if self.settings.contains_key("sliding_window") {
            self.get("sliding_window")?
        } else {
            Some(4096)
        };
        let first_sliding = match family {
            Family::Llama => layers,
            Family::Mistral => 0,
            _ if self.get("use_sliding_window")? == Some(true) => {
                self.get("max_window_layers")?.unwrap_or(28)
            }
            _ => layers,
        };
        let types: Vec<String> = self.get("layer_types")?.unwrap_or_default();
        let is_qwen = matches!(family, Family::Qwen2 | Family::Qwen3);
        (0..layers)
            .map(|layer| match (types.get(layer).map(String::as_str), layer >= first_sliding) {
                (None | Some("full_attention"), false) => Ok(None),
                (None | Some("sliding_attention"), true) => Ok(window),
                (Some("full_attention"), _) if is_qwen => Ok(None),
                (Some("sliding_attention"), _) if is_qwen => Ok(window),
                (other, _) => Err(ModelError::unsupported(&self.path, "layer_types", json!(other))),
            })
            .collect()
    }

    /// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`, which replaced both.
    fn rope(&self) -> Result<Rope, ModelError> {
        let key = if self.get::<Value>("rope_scaling")?.is_some() {
            "rope_scaling"
        } else {
            "rope_parameters"
        };
        let rope = Self { path: self.path.clone(), settings: self.get(key)?.unwrap_or_default() };
        rope.allow_only("partial_rotary_factor", &[json!(1), json!(1.0)])?;
        let scaling = match rope.get::<String>("rope_type")?.or(rope.get("type")?).as_deref() {
            None | Some("default") => None,
            Some("llama3") => self.get(key)?,
            Some(other) => {
                return Err(ModelError::unsupported(
                    &self.path,
                    &format!("{key}.rope_type"),
                    json!(other),
                ));
            }
        };
        let theta = rope.get("rope_theta")?.or(self.get("rope_theta")?);
        Ok(Rope { theta: theta.unwrap_or(Rope::DEFAULT.theta), scaling })
    }

    fn allow_only(&self, key: &str, allowed: &[Value]) -> Result<(), ModelError> {
        match self.get::<Value>(key)? {
            Some(value) if !allowed.contains(&value) => {
                Err(ModelError::unsupported(&self.path, key, value))
            }
            _ => Ok(()),
        }
    }

    /// `None` if the key is absent or null.
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ModelError> {
        let value = self.settings.get(key).cloned().unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|cause| ModelError::file(&self.path, format!("`{key}`: {cause}")))
    }

    fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, ModelError> {
        self.get(key)?.ok_or_else(|| ModelError::file(&self.path, format!("`{key}` is missing")))
    }
}

/// The ids that a model's folder says end a reply. Each of two files may give one, or a list.
pub fn end_ids(folder: &Path) -> Result<Vec<u32>, ModelError> {
    let mut ids = Vec::new();
    for path in [FILE, "generation_config.json"].map(|name| folder.join(name)) {
        if path.exists() {
            let given = &read_json::<Value>(&path)?["eos_token_id"];
            let all = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
            ids.extend(all.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }
    }
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoder(changes: Value) -> Result<DecoderConfig, ModelError> {
        let mut settings = json!({"model_type": "llama", "hidden_size": 8, "num_attention_heads": 2,
            "intermediate_size": 16, "num_hidden_layers": 3, "vocab_size": 10});
        let settings = settings.as_object_mut().unwrap();
        settings.extend(changes.as_object().unwrap().clone());
        ConfigFile { path: FILE.into(), settings: settings.clone() }.decoder()
    }

    #[test]
    fn the_old_and_new_spellings_of_rope_agree() {
        let mut scaling = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
            "high_freq_factor": 4.0, "original_max_position_embeddings": 8192});
        let old = decoder(json!({"rope_theta": 500_000, "rope_scaling": scaling})).unwrap().rope;
        scaling["rope_theta"] = json!(5e5);
        assert_eq!(
            old,
            decoder(json!({"rope_parameters": scaling, "rope_scaling": null})).unwrap().rope
        );
        assert!(old.theta == 5e5 && old.scaling.is_some());
    }

    #[test]
    fn each_family_has_its_own_rule_for_sliding_windows() {
        let windows = |changes| decoder(changes).unwrap().windows;
        assert_eq!(windows(json!({"model_type": "mistral"})), [Some(4096); 3]);
        assert_eq!(windows(json!({"model_type": "mistral", "sliding_window": null})), [None; 3]);
        let mut qwen = json!({"model_type": "qwen2", "sliding_window": 5, "max_window_layers": 2});
        assert_eq!(windows(qwen.clone()), [None; 3]);
        qwen["use_sliding_window"] = true.into();
        assert_eq!(windows(qwen), [None, None, Some(5)]);
    }

    #[test]
    fn what_is_not_implemented_is_refused_by_name() {
        for (key, value) in [
            ("model_type", json!("gemma")),
            ("hidden_act", json!("gelu")),
            ("rope_scaling", json!({"type": "yarn", "factor": 4.0})),
            ("rope_parameters", json!({"rope_type": "dynamic"})),
            ("partial_rotary_factor", json!(0.5)),
            ("quantization_config", json!({"bits": 4})),
            ("layer_types", json!(["linear_attention"])),
            ("num_hidden_layers", json!(0)),
        ] {
            let error = decoder(json!({key: value})).unwrap_err().to_string();
            assert!(error.contains(key) && error.contains("not implemented"), "{error}");
        }
    }
}
