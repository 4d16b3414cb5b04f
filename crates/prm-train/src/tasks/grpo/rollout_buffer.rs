//! One round of a policy's samples, with what each token earned.

use itertools::Itertools;
use prm_core::Sequence;
use prm_data::credit::{Judged, standardised};
use serde::{Deserialize, Serialize};

use crate::Scored;
use crate::eval::Figures;
use crate::objective::Grpo;
use crate::tasks::samples::Sample;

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

/// The advantage of each token of one problem's samples. `scores` is empty with no reward model.
pub fn advantages(settings: &Grpo, group: &[Sample], scores: &[Scored]) -> Vec<Vec<f32>> {
    let outcomes = group.iter().map(|it| f64::from(it.solution.correct == Some(true)));
    let of_outcomes = standardised(&outcomes.collect_vec());

    let judged = group.iter().zip(scores).filter_map(|(sample, scored)| {
        let scores = scored.as_ref().ok()?;
        let logits = scores.step_logits.iter().map(|&logit| f64::from(logit));
        let steps = logits.zip(sample.step_tokens.iter().copied()).collect();
        Some(Judged { start: scores.problem_logit.into(), steps })
    });
    let of_steps = settings.credit.advantages(&judged.collect_vec());
    // Outgrowing the reward model must not be a way round it.
    let unscored = of_steps.iter().flatten().copied().fold(0.0, f64::min);
    let mut of_steps = of_steps.into_iter();

    let by_token = group.iter().zip(of_outcomes).enumerate().map(|(index, (sample, outcome))| {
        let own = scores.get(index).filter(|scored| scored.is_ok()).and_then(|_| of_steps.next());
        let steps = sample.step_tokens.iter().enumerate().flat_map(|(step, &tokens)| {
            let credit = own.as_ref().map_or(unscored, |own| own[step]);
            let advantage = settings.outcome_weight * outcome + settings.step_weight * credit;
            std::iter::repeat_n(advantage as f32, tokens)
        });
        steps.collect()
    });
    by_token.collect()
}

#[cfg(test)]
mod tests {
    use prm_data::Solution;

    use super::*;
    use crate::{StepScores, Unscored};

    /// The outcomes 1, 0, 1, 0 standardise to ±1. The three scored returns are 3, −1 and 1.
    #[test]
    fn each_token_gets_its_outcomes_advantage_and_its_steps() {
        let sample = |correct, step_tokens: &[usize]| Sample {
            sequence: Sequence::of_reply(&[0], &[]),
            solution: Solution::default().with_outcome(correct),
            step_tokens: step_tokens.into(),
        };
        let scored = |logits: &[f32]| {
            let step_logits = logits.into();
            Ok(StepScores { problem_logit: 1.0, step_logits, ..StepScores::default() })
        };
        let group =
            [sample(true, &[2, 1]), sample(false, &[2]), sample(true, &[1]), sample(false, &[1])];
        let scores =
            [scored(&[2.5, 4.0]), Err(Unscored::NotFinite), scored(&[0.0]), scored(&[2.0])];
        let credit = prm_data::credit::Credit::RawUtility;
        let settings = Grpo { outcome_weight: 2.0, step_weight: 0.5, credit, ..Grpo::default() };
        assert_eq!(
            advantages(&settings, &group, &scores),
            [vec![3.0, 3.0, 2.25], vec![-3.0, -3.0], vec![1.0], vec![-2.0]]
        );
        assert_eq!(advantages(&settings, &group, &[]).concat(), [2., 2., 2., -2., -2., 2., -2.]);
    }
}
