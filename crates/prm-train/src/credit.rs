//! The advantage of each token of a policy's replies: for our own GRPO, and for other trainers.

use std::ops::Range;

use itertools::Itertools;
use prm_data::credit::{Credit, Judged, standardised, steps_of_tokens};
use serde::Deserialize;

use crate::Error;
use crate::error::require;

/// How outcomes and step logits become advantages.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TokenCredit {
    /// How a group's logits become each step's advantage.
    pub credit: Credit,
    /// The weight of that.
    pub step_weight: f64,
    /// The weight of the standardised outcome.
    pub outcome_weight: f64,
}

impl Default for TokenCredit {
    fn default() -> Self {
        Self { credit: Credit::default(), step_weight: 1.0, outcome_weight: 1.0 }
    }
}

/// One reply, as the reward model and the policy's tokenizer saw it.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Credited {
    /// Replies with the same are compared with one another.
    pub group: String,
    /// The outcome's reward.
    pub reward: f64,
    /// The problem's logit, and then each step's. `None` if it could not be scored.
    pub logits: Option<Vec<f32>>,
    /// Each step's start and end in the text.
    pub spans: Vec<Range<usize>>,
    /// Each token's.
    pub offsets: Vec<Range<usize>>,
}

impl TokenCredit {
    /// The advantage of each token of each reply.
    pub fn advantages(&self, replies: &[Credited]) -> Result<Vec<Vec<f32>>, Error> {
        require(self.step_weight.is_finite(), "step_weight", "finite")?;
        require(self.outcome_weight.is_finite(), "outcome_weight", "finite")?;
        require(replies.iter().all(|it| it.reward.is_finite()), "each reward", "finite")?;
        let mut all = vec![Vec::new(); replies.len()];
        for places in (0..replies.len()).into_group_map_by(|&at| &replies[at].group).into_values() {
            let group = places.iter().map(|&at| &replies[at]).collect_vec();
            places.into_iter().zip(self.of_group(&group)).for_each(|(at, own)| all[at] = own);
        }
        Ok(all)
    }

    fn of_group(&self, group: &[&Credited]) -> Vec<Vec<f32>> {
        let steps = group.iter().map(|it| steps_of_tokens(&it.offsets, &it.spans)).collect_vec();
        let judged = group.iter().zip(&steps).map(|(reply, steps)| {
            let ((&start, logits), tokens) =
                (reply.logits.as_ref()?.split_first()?, steps.iter().counts());
            let count = |step| tokens.get(&step).copied().unwrap_or(0);
            let steps = (0..).zip(logits).map(|(step, &logit)| (logit.into(), count(step)));
            Some(Judged { start: start.into(), steps: steps.collect() })
        });
        let judged = judged.collect_vec();
        let of_steps = self.credit.advantages(&judged.iter().flatten().cloned().collect_vec());
        // Outgrowing the reward model, or saying nothing, must not be a way round it.
        let unscored = of_steps.iter().flatten().copied().fold(0.0, f64::min);
        let mut of_steps = of_steps.into_iter();

        let outcomes = standardised(&group.iter().map(|it| it.reward).collect_vec());
        let by_token = itertools::izip!(judged, steps, outcomes).map(|(judged, steps, outcome)| {
            let own = judged.and_then(|_| of_steps.next()).unwrap_or_default();
            let credit = |step: usize| own.get(step).copied().unwrap_or(unscored);
            let advantage = |step| self.outcome_weight * outcome + self.step_weight * credit(step);
            steps.into_iter().map(|step| advantage(step) as f32).collect()
        });
        by_token.collect()
    }
}

#[cfg(test)]
mod tests {
    use prm_data::Splitter;

    use super::*;

    /// The outcomes 1, 0, 1, 0 standardise to ±1. The three scored returns are 3, −1 and 1.
    #[test]
    fn each_token_gets_its_outcomes_advantage_and_its_steps() {
        let reply = |reward, tokens: usize, logits: &[f32]| Credited {
            reward,
            logits: (!logits.is_empty()).then(|| [&[1.0], logits].concat()),
            spans: [0..2, 2..3][..logits.len()].into(),
            offsets: (0..tokens).map(|at| at..at + 1).collect(),
            ..Credited::default()
        };
        let apart = Credited { group: "another problem".into(), ..reply(9.0, 1, &[5.0]) };
        let replies = [
            reply(1., 3, &[2.5, 4.]),
            reply(0., 2, &[]),
            apart,
            reply(1., 1, &[0.]),
            reply(0., 1, &[2.]),
        ];
        let rule =
            TokenCredit { outcome_weight: 2.0, step_weight: 0.5, credit: Credit::RawUtility };
        assert_eq!(
            rule.advantages(&replies).unwrap(),
            [vec![3.0, 3.0, 2.25], vec![-3.0, -3.0], vec![0.0], vec![1.0], vec![-2.0]]
        );
    }

    #[test]
    fn each_token_counts_to_the_sentence_that_it_is_in() {
        let pieces = ["\n", "So", " 4", ".", " ", "", "π", " is 3", ". It", " ends.", ""];
        let ends = pieces
            .iter()
            .scan(0, |end, piece| Some(std::mem::replace(end, *end + piece.chars().count())..*end));
        let spans = Splitter::Sentences.spans(&pieces.concat());
        assert_eq!(steps_of_tokens(&ends.collect_vec(), &spans), [0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2]);
    }
}
