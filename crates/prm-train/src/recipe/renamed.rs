//! Keys and variants that version 0.1.0 spelled otherwise. Serde's aliases read them in a file.

/// Each old name and today's, for `--set`.
const RENAMED: [(&str, &str); 6] = [
    ("rate", "learning_rate"),
    ("clip", "max_grad_norm"),
    ("activations", "gradient_checkpointing"),
    ("group", "num_generations"),
    ("reuse", "num_iterations"),
    ("Imitate", "Sft"),
];

/// The name that `key` has in `node`. An old name may be a current one elsewhere, as `clip` is.
pub fn current<'a>(key: &'a str, node: &serde_json::Value) -> &'a str {
    let renamed = RENAMED.iter().find(|(old, new)| *old == key && node.get(new).is_some());
    renamed.map_or(key, |(_, new)| new)
}

/// `Activations` as true or false, or by its old variants.
pub mod switch {
    use prm_core::Activations;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &Activations, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(*value == Activations::Recompute)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Activations, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected true or false")]
        enum Spelling {
            Switch(bool),
            Variant(Activations),
        }
        Ok(match Spelling::deserialize(from)? {
            Spelling::Switch(true) => Activations::Recompute,
            Spelling::Switch(false) => Activations::Keep,
            Spelling::Variant(variant) => variant,
        })
    }
}
