//! CRM: a step's score is the chance that it is good, given that those before it are.

use burn::prelude::Tensor;
use prm_core::{TrainingOps, loss};
use prm_data::Dataset;
use prm_data::metrics::Aggregate;
use serde::{Deserialize, Serialize};

use super::{Batch, Example, Objective, Plan, Supervision};
use crate::Error;

/// The likelihood of the outcome and of the place of the first error, averaged over solutions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Crm {}

impl Plan for Crm {
    fn supervision(&self) -> Supervision {
        Supervision::Steps
    }

    fn examples(&self, data: Dataset, _seed: u64) -> Result<Vec<Example>, Error> {
        Example::of_solutions(data, "step labels up to the first error", |solution| {
            solution.first_error()?;
            Some((solution.labels.take()?, 1.0))
        })
    }

    fn aggregate(&self) -> Aggregate {
        Aggregate::Product
    }
}

impl Objective for Crm {
    fn loss<B: TrainingOps>(&self, batch: &Batch<B>) -> Tensor<B, 1> {
        let first_error = |example: &&Example| {
            (0..example.labels.len()).find(|&step| example.is_good(step) == Some(false))
        };
        loss::crm(
            &batch.readout.steps(),
            &batch.examples.iter().map(first_error).collect::<Vec<_>>(),
        )
    }
}
