//! PRISM: after one prefix, a good step should outscore a bad one.

use burn::prelude::Tensor;
use itertools::Itertools;
use prm_core::{Bag, TrainingOps, loss};
use prm_data::pairs::{LookAhead, look_ahead, same_prefix};
use prm_data::{Dataset, Pair, Solution};
use serde::{Deserialize, Serialize};

use super::{Batch, Example, Objective, Plan, Supervision, require};
use crate::Error;

/// The step-contrastive loss over the pairs given and those that step labels give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Prism {
    /// If false, the same pairs train by cross-entropy alone: 1 for one side, 0 for the other.
    pub contrastive: bool,
    /// The weight of that cross-entropy beside the contrastive loss, to pin the logits' level.
    pub anchor: f32,
    /// Adds pairs in which a later step, offered too early, is the bad one.
    pub look_ahead: Option<LookAhead>,
    /// The stages of the curriculum, which goes from large margins to small.
    pub curriculum: Option<usize>,
}

impl Default for Prism {
    fn default() -> Self {
        Self {
            contrastive: true,
            anchor: 0.0,
            look_ahead: Some(LookAhead::default()),
            curriculum: Some(4),
        }
    }
}

impl Plan for Prism {
    fn supervision(&self) -> Supervision {
        Supervision::Pairs
    }

    fn validate(&self) -> Result<(), Error> {
        require(self.anchor >= 0.0, "objective.anchor", "0 or more")?;
        require(self.curriculum != Some(0), "objective.curriculum", "above 0, or None")
    }

    fn examples(&self, data: Dataset, seed: u64) -> Result<Vec<Example>, Error> {
        let Dataset { mut solutions, pairs, .. } = data;
        let (ties, mut pairs): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|pair| pair.target == 0.5);
        if !ties.is_empty() {
            tracing::warn!("dropped {} tied pairs, which have no good and bad side", ties.len());
        }
        let siblings = same_prefix(&solutions);
        let early = self.look_ahead.as_ref().map_or_else(Vec::new, |settings| {
            solutions.extend(pairs.iter().map(good_side));
            look_ahead(&solutions, settings, seed)
        });
        tracing::info!(
            "pairs: {} given, {} from step labels, {} look-ahead",
            pairs.len(),
            siblings.len(),
            early.len()
        );
        pairs.extend(siblings.into_iter().chain(early));
        if pairs.is_empty() {
            return Err(Error::Unusable(
                "the data gives no pairs\n  PRISM needs pair rows, or step-labelled solutions that share a prefix".into(),
            ));
        }
        Ok(pairs.into_iter().map(Example::of_pair).collect())
    }

    fn curriculum(&self) -> Option<usize> {
        self.curriculum
    }
}

/// A pair's prefix and chosen steps, taken as all good.
fn good_side(pair: &Pair) -> Solution {
    let [chosen, _] = pair.to_solutions();
    let labels = vec![Some(1.0); chosen.steps.len()];
    chosen.with_labels(labels)
}

impl Objective for Prism {
    fn loss<B: TrainingOps>(&self, batch: &Batch<B>) -> Tensor<B, 1> {
        let (logits, pairs) = (batch.readout.last(), batch.examples.len());
        let is_good = (0..2 * pairs).map(|side| side % 2 == 0).collect_vec();
        let cross_entropy = loss::outcome(Bag::from_logits(logits.clone()), &is_good, 1.0) / 2.0;
        if !self.contrastive {
            return cross_entropy;
        }
        let side = |index| logits.clone().reshape([pairs, 2]).narrow(1, index, 1).reshape([pairs]);
        loss::step_contrastive(side(0), side(1)) + cross_entropy * self.anchor
    }
}
