//! The paths of version 0.1.0 that have moved. Nothing in this crate uses them.

#![allow(deprecated)]

/// Now [`DistributedOptions`](crate::DistributedOptions).
#[deprecated(note = "use `DistributedOptions`")]
pub type Membership = crate::DistributedOptions;

/// Now [`eval`](crate::eval).
#[deprecated(note = "use `eval`")]
pub mod evaluate {
    pub use crate::eval::{Benchmark, Kind};
}

pub(crate) mod objective {
    /// Now [`Sft`](crate::objective::Sft).
    #[deprecated(note = "use `Sft`")]
    pub type Imitate = crate::objective::Sft;
}
