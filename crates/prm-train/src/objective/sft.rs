//! Supervised fine-tuning of a policy. `tasks::sft` runs it.

use serde::{Deserialize, Serialize};

/// Cross-entropy on each token of the solutions, averaged over those tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sft {
    /// Whether solutions that are known to be wrong are left out.
    pub only_right: bool,
}
