//! Process reward models on Burn.
//!
//! Text becomes a [`Sequence`] of ids, with each step's position known. Sequences merge into a
//! [`Forest`], a [`RewardModel`] turns that into a [`Readout`] of step vectors and logits, and a
//! [`loss`] turns the readout into something to minimise. Higher logits are better everywhere.
//!
//! A [`LanguageModel`] is the same decoder as a policy, and a [`Generator`] samples from it.

mod ancestry;
mod convention;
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
pub mod parameters;
mod pooling;
mod prefix_cache;
mod readout;
mod rewind;
mod tensors;
#[cfg(test)]
mod testing;
mod text;

pub use device::{Device, DeviceError, Job, TrainingOps};
pub use error::ModelError;
pub use files::{Location, ModelFiles, RandomBackbone, Threshold};
pub use forest::Forest;
pub use kernels::tune_process;
pub use memory::{Memory, Workload};
pub use model::{
    Draw, Dtype, Ending, Generator, LanguageModel, LoadOptions, Reply, RewardModel, Tuning,
};
pub use nn::{HeadConfig, LoraConfig, Projection};
pub use ops::FusedOps;
pub use pooling::{Bag, Pooling};
pub use prefix_cache::PrefixCache;
pub use readout::{Readout, StepLogits};
pub use rewind::{Activations, Rewind};
pub use tensors::{from_values, to_values};
pub use text::{
    ChatTokenizer, EncodeError, Joined, Layout, LayoutChoice, Prompt, Sequence, StepTokenizer,
};
