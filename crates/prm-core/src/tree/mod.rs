//! The token tree: sequences, the forest that merges their prefixes, its mask, and packing.

mod chains;
mod forest;
mod mask;
mod packing;
mod sequence;

pub(crate) use chains::Chain;
pub use forest::Forest;
pub use mask::TreeMask;
pub use sequence::Sequence;
