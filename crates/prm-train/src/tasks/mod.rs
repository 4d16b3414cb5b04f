//! What the trainer trains: a reward model, or a policy by SFT or by GRPO.

mod grpo;
mod reward;
mod samples;
mod sft;

pub use grpo::GrpoTask;
pub use reward::RewardTask;
pub use samples::PolicyValidation;
pub use sft::SftTask;
