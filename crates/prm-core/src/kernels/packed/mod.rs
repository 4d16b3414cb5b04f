//! Products with frozen weights, which are laid out for the kernels once, when they are loaded.
//!
//! A weight is cut into blocks of 64 outputs by 64 inputs, each of which fits the L1 cache. Up to
//! 48 rows go through a block before the next is read, so a batch of decoded tokens reads each
//! weight once. Weights that take the same input, as Q, K and V do, run as one product.

mod block;
mod float;
mod int8;
mod product;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::OnceLock;

use half::{bf16, f16};

use block::Blocks;
use float::FloatBlock;
use int8::Int8Block;
pub use product::Output;

use super::{Matrix, Widen};

enum Format {
    F32(Blocks<FloatBlock<f32>>),
    Bf16(Blocks<FloatBlock<bf16>>),
    F16(Blocks<FloatBlock<f16>>),
    Int8(Blocks<Int8Block>),
}

/// Runs `$body` with `$blocks` bound to a weight's blocks, whatever their type.
macro_rules! with_blocks {
    ($packed:expr, |$blocks:ident| $body:expr) => {
        match &$packed.format {
            Format::F32($blocks) => $body,
            Format::Bf16($blocks) => $body,
            Format::F16($blocks) => $body,
            Format::Int8($blocks) => $body,
        }
    };
}

/// How the values of a packed weight are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    F32,
    Bf16,
    F16,
    Int8,
}

/// A weight of `[outputs, inputs]`, packed.
pub struct Packed {
    format: Format,
    /// For the backward pass, which is the first to need it.
    transposed: OnceLock<Box<Self>>,
}

impl Packed {
    /// Rounds the weight to `storage`, which loses nothing if that is its own type.
    pub fn new<T: Widen>(weight: Matrix<T>, storage: Storage) -> Self {
        let format = match storage {
            Storage::F32 => Format::F32(Blocks::new(weight)),
            Storage::Bf16 => Format::Bf16(Blocks::new(weight)),
            Storage::F16 => Format::F16(Blocks::new(weight)),
            Storage::Int8 => Format::Int8(Blocks::new(weight)),
        };
        Self { format, transposed: OnceLock::new() }
    }

    pub fn storage(&self) -> Storage {
        match self.format {
            Format::F32(_) => Storage::F32,
            Format::Bf16(_) => Storage::Bf16,
            Format::F16(_) => Storage::F16,
            Format::Int8(_) => Storage::Int8,
        }
    }

    /// The outputs and the inputs.
    pub fn shape(&self) -> [usize; 2] {
        with_blocks!(self, |blocks| blocks.shape)
    }

    /// The values, row by row.
    pub fn unpack(&self) -> Vec<f32> {
        with_blocks!(self, |blocks| blocks.unpack())
    }

    pub fn transposed(&self) -> &Self {
        self.transposed.get_or_init(|| {
            let values = self.unpack();
            Box::new(Self::new(Matrix::new(&values, self.shape()[1]).transposed(), self.storage()))
        })
    }

    fn blocks<T: block::Block>(&self) -> &Blocks<T> {
        let blocks: &dyn std::any::Any = with_blocks!(self, |blocks| blocks);
        blocks.downcast_ref().expect("weights that run together have one storage")
    }
}

/// `input · weightᵀ` for each of `outputs`. Their weights must have the same inputs.
pub fn project(input: &[f32], outputs: Vec<Output>) -> Vec<Vec<f32>> {
    let (mut results, mut outputs) = (Vec::new(), outputs.into_iter().peekable());
    // A merged adapter leaves some weights in another type, and each type has its own input.
    while let Some(first) = outputs.peek().map(|output| output.weight) {
        let is_alike = |output: &Output| output.weight.storage() == first.storage();
        let alike = std::iter::from_fn(|| outputs.next_if(is_alike)).collect();
        results.extend(with_blocks!(first, |blocks| product::project(blocks, input, alike)));
    }
    results
}

/// `silu(input · gateᵀ) · (input · upᵀ)`, for two weights of one shape and storage.
pub fn swiglu(input: &[f32], [gate, up]: [&Packed; 2]) -> Vec<f32> {
    with_blocks!(gate, |blocks| product::swiglu(input, [blocks, up.blocks()]))
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({:?}, {:?})", self.storage(), self.shape())
    }
}
