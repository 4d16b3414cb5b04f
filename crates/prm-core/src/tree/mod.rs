//! The token tree: sequences, the forest that merges their prefixes, its mask, and packing.

mod forest;
mod mask;
mod packing;
mod sequence;

pub use forest::Forest;
pub use mask::TreeMask;
pub use sequence::Sequence;
