//! Uniform credit: every step takes the outcome as its label.

use burn::prelude::Tensor;
use prm_core::{TrainingOps, loss};
use prm_data::Dataset;
use serde::{Deserialize, Serialize};

use super::{Batch, Encoded, Example, Objective, Plan, Supervision};
use crate::Error;

/// Cross-entropy between each step's score and the outcome, averaged over steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct UniformCredit {}

impl Plan for UniformCredit {
    fn supervision(&self) -> Supervision {
        Supervision::Outcomes
    }

    fn examples(&self, data: Dataset, _seed: u64) -> Result<Vec<Example>, Error> {
        Example::with_outcomes(data)
    }

    fn count(&self, example: &Encoded) -> usize {
        example.steps()
    }
}

impl Objective for UniformCredit {
    fn loss<B: TrainingOps>(&self, batch: &Batch<B>) -> Tensor<B, 1> {
        loss::step_cross_entropy(&batch.readout.steps(), |solution, _| {
            Some(batch.examples[solution].target)
        })
    }
}
