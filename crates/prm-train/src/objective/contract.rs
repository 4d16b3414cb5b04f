//! What the training loop asks of a method.

use burn::module::Param;
use burn::prelude::Tensor;
use prm_core::internal::StepTokenizer;
use prm_core::{Readout, TrainingOps};
use prm_data::Dataset;
use prm_data::metrics::Aggregate;

use super::{Encoded, Example};
use crate::Error;

/// The labels that a method learns from. Validation leads with them, and calibration sees no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Supervision {
    /// Whether each solution is right.
    Outcomes,
    /// Whether each step is good.
    Steps,
    /// Which of two continuations is the better.
    Pairs,
    /// How often students succeed from each prefix.
    Gains,
}

/// The side of a method that has no tensors.
pub trait Plan {
    /// The labels that it learns from.
    fn supervision(&self) -> Supervision;

    /// Checks its settings.
    fn validate(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Adds rows that follow from the others, to training and validation data alike.
    #[doc(hidden)]
    fn derive(&self, _data: &mut Dataset, _: &StepTokenizer, _seed: u64) -> Result<(), Error> {
        Ok(())
    }

    /// Turns the data into examples, saying what it leaves out.
    fn examples(&self, data: Dataset, seed: u64) -> Result<Vec<Example>, Error>;

    /// How many terms the example adds to the loss. An update's loss is divided by their sum.
    fn count(&self, _example: &Encoded) -> usize {
        1
    }

    /// Whether an example that is too long keeps its first steps, where the default is to drop it.
    fn may_shorten(&self) -> bool {
        false
    }

    /// How a trained model's step scores become a solution's.
    fn aggregate(&self) -> Aggregate {
        Aggregate::Min
    }

    /// The stages of a margin curriculum, for a method whose examples are pairs.
    #[doc(hidden)]
    fn curriculum(&self) -> Option<usize> {
        None
    }

    /// The shapes of the matrices that the method trains beside the model.
    fn parameters(&self, _width: usize) -> Vec<[usize; 2]> {
        Vec::new()
    }
}

/// A method's loss. It never calls `backward`.
pub trait Objective: Plan {
    /// The sum of the micro-batch's terms.
    fn loss<B: TrainingOps>(&self, batch: &Batch<B>) -> Tensor<B, 1>;
}

/// An objective on one backend, which makes it a trait object.
pub trait Loss<B: TrainingOps>: Plan {
    fn of(&self, batch: &Batch<B>) -> Tensor<B, 1>;
}

impl<B: TrainingOps, O: Objective> Loss<B> for O {
    fn of(&self, batch: &Batch<B>) -> Tensor<B, 1> {
        self.loss(batch)
    }
}

/// A micro-batch, and what the model made of it.
#[non_exhaustive]
pub struct Batch<'a, B: TrainingOps> {
    /// Its examples.
    pub examples: Vec<&'a Example>,
    /// Each example's sequences in turn.
    pub readout: Readout<B>,
    /// The matrices that [`Plan::parameters`] asked for.
    pub parameters: &'a [Param<Tensor<B, 2>>],
}

impl<B: TrainingOps> Batch<'_, B> {
    /// Whether each solution is right.
    pub fn outcomes(&self) -> Vec<bool> {
        self.examples.iter().map(|example| example.target > 0.5).collect()
    }
}

/// `Ok` if `holds`, and else an error that says what the recipe's `key` must be.
pub fn require(holds: bool, key: &str, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Recipe(format!("{key} must be {rule}"))) }
}
