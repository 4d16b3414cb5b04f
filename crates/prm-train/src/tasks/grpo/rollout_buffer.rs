//! One round of a policy's samples, with what each token earned.

use itertools::Itertools;
use prm_core::Sequence;
use serde::{Deserialize, Serialize};

use crate::eval::Figures;
use crate::objective::Grpo;
use crate::tasks::samples::Sample;
use crate::{Credited, Error, Scored, TokenCredit};

/// A checkpoint keeps it while updates are left to learn from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RolloutBuffer {
    pub round: usize,
    pub replies: Vec<Rollout>,
    /// The problems that left no room for a reply, by index.
    pub dropped: Vec<usize>,
    pub figures: Figures,
}

/// A reply, and for each of its tokens the numbers that the loss needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub sequence: Sequence,
    pub advantages: Vec<f32>,
    /// Its log probabilities under the reference policy.
    pub reference: Vec<f32>,
    /// Those under the policy that wrote it, if more than one update uses it.
    pub sampled: Vec<f32>,
}

/// The advantage of each token of the samples, which come in groups. `scores` is empty with no
/// reward model.
pub fn advantages(
    settings: &Grpo,
    samples: &[Sample],
    scores: &[Scored],
) -> Result<Vec<Vec<f32>>, Error> {
    let &Grpo { credit, step_weight, outcome_weight, group, .. } = settings;
    let replies = samples.iter().enumerate().map(|(index, sample)| Credited {
        group: (index / group).to_string(),
        reward: f64::from(sample.solution.correct == Some(true)),
        logits: scores.get(index).and_then(|scored| Some(scored.as_ref().ok()?.logits())),
        spans: sample.spans.clone(),
        offsets: sample.offsets.clone(),
    });
    TokenCredit { credit, step_weight, outcome_weight }.advantages(&replies.collect_vec())
}
