//! RMS norm.

use burn::module::{Module, Param};
use burn::prelude::{Backend, Tensor};

use super::Source;
use crate::{FusedOps, ModelError};

/// `y = weight · x / √(mean x² + ε)`.
#[derive(Module, Debug)]
pub struct RmsNorm<B: Backend> {
    weight: Param<Tensor<B, 1>>,
    epsilon: f32,
}

impl<B: FusedOps> RmsNorm<B> {
    pub fn new(source: &Source<B>, width: usize, epsilon: f32) -> Result<Self, ModelError> {
        Ok(Self { weight: source.vector("weight", width, 1.0)?, epsilon })
    }

    /// Normalises each run of `width` values: a whole row, or each head in it.
    ///
    /// # Shapes
    /// - `input`, output: `[rows, n · width]`
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        let ([rows, columns], [width]) = (input.dims(), self.weight.dims());
        if columns == width {
            return B::rms_norm(input, self.weight.val(), self.epsilon);
        }
        self.forward(input.reshape([rows * columns / width, width])).reshape([rows, columns])
    }
}
