//! Step supervision: each labelled step is a binary example.

use burn::prelude::Tensor;
use prm_core::{TrainingOps, loss};
use prm_data::Dataset;
use serde::{Deserialize, Serialize};

use super::{Batch, Encoded, Example, Objective, Plan, Supervision};
use crate::Error;

/// Cross-entropy between each labelled step's score and its label, averaged over those steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Steps {
    /// Makes labels hard: good if above this. At 0 that is Math-Shepherd's hard estimate.
    pub good_above: Option<f32>,
    /// Ends each solution at its first bad step: one whose label is 0, or not above `good_above`.
    pub stop_at_first_error: bool,
}

impl Plan for Steps {
    fn supervision(&self) -> Supervision {
        Supervision::Steps
    }

    fn examples(&self, data: Dataset, _seed: u64) -> Result<Vec<Example>, Error> {
        let is_bad =
            |label: &Option<f32>| label.is_some_and(|it| it <= self.good_above.unwrap_or(0.0));
        let mut examples = Example::with_step_labels(data)?;
        for example in examples.iter_mut().filter(|_| self.stop_at_first_error) {
            if let Some(first_error) = example.labels.iter().position(is_bad) {
                example.labels.truncate(first_error + 1);
                example.prefix.truncate(first_error + 1);
            }
        }
        Ok(examples)
    }

    fn count(&self, example: &Encoded) -> usize {
        example.labelled_steps()
    }

    fn may_shorten(&self) -> bool {
        true
    }
}

impl Objective for Steps {
    fn loss<B: TrainingOps>(&self, batch: &Batch<B>) -> Tensor<B, 1> {
        loss::step_cross_entropy(&batch.readout.steps(), |solution, step| {
            let label = batch.examples[solution].labels[step]?;
            Some(self.good_above.map_or(label, |bar| f32::from(label > bar)))
        })
    }
}
