//! The model behind [prm-train](https://docs.rs/prm-train), which is the crate to start from.
//!
//! Text becomes a [`Sequence`] of ids, with each step's position known. The model turns sequences
//! into a [`Readout`] of step vectors and logits, and a [`loss`] turns that into something to
//! minimise. Higher logits are better everywhere. The other types here are a model's settings.

mod ancestry;
mod convention;
mod decoding;
mod device;
mod error;
mod files;
mod forest;
mod kernels;
pub mod loss;
mod memory;
mod model;
mod next_token;
mod nn;
mod ops;
mod packing;
#[doc(hidden)]
pub mod parameters;
mod pooling;
mod prefix_cache;
mod readout;
mod rewind;
mod step_vector;
mod tensors;
#[cfg(test)]
mod testing;
mod text;

pub use device::{Device, DeviceError, TrainingOps};
pub use error::ModelError;
pub use files::{RandomBackbone, Threshold};
use internal::*;
pub use kernels::tune_process;
pub use memory::Memory;
pub use model::{Dtype, Ending, Tuning};
pub use nn::{HeadConfig, LoraConfig, Projection};
pub use ops::FusedOps;
pub use pooling::{Bag, ErrorPooling};
pub use readout::{Readout, StepLogits};
pub use rewind::Activations;
pub use step_vector::StepVector;
pub use tensors::{from_values, to_values};
pub use text::{EncodeError, Joined, Layout, LayoutChoice, Sequence};

/// What prm-train needs beyond the API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::device::Job;
    pub use crate::files::{Location, ModelFiles};
    pub use crate::forest::Forest;
    pub use crate::memory::Workload;
    pub use crate::model::{Draw, Generator, LanguageModel, LoadOptions, Reply, RewardModel};
    pub use crate::ops::AttentionPattern;
    pub use crate::ops::plain::forest_attention as plain_attention;
    pub use crate::prefix_cache::PrefixCache;
    pub use crate::rewind::Rewind;
    pub use crate::text::{ChatTokenizer, Prompt, StepTokenizer};
}
