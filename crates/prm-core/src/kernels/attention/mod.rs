//! Forest attention, in memory linear in the tokens.
//!
//! Queries go a block at a time, against just the keys that the block can see, and those a chunk at
//! a time. Scores are held with a query in each vector lane and a key in each row. So keys and
//! values are used as they lie, and softmax needs no sums across lanes.

mod backward;
mod block;
mod decode;
mod forward;

use crate::tree::TreeMask;

/// The most queries in a block.
const BLOCK: usize = 96;
/// The most keys whose scores are held at once. A panel of them fits the L1 cache.
const CHUNK: usize = if cfg!(test) { 40 } else { 192 };

/// The operands, each `[tokens, heads · head_size]`.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub mask: &'a TreeMask,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub window: Option<usize>,
}

impl Attention<'_> {
    /// The query heads that share a key head.
    #[inline(always)]
    fn group(self) -> usize {
        self.heads / self.key_heads
    }

    #[inline(always)]
    fn scale(self) -> f32 {
        1.0 / (self.head_size as f32).sqrt()
    }
}
