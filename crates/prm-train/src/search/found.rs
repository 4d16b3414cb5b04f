//! What a search gives: a choice for each problem, and how often that is right.

use std::cmp::Ordering;
use std::collections::HashMap;

use itertools::Itertools;
use prm_data::internal::{AnswerGroups, mean};
use prm_data::{Problem, Solution};
use serde::Serialize;

use super::tree::Tree;
use crate::Error;
use crate::policy::{Ending, Spent, solves};
use crate::{Scored, StepScores};

/// A solution, or the start of one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its steps.
    pub steps: Vec<String>,
    /// How many of them, from the first, are thinking.
    #[serde(skip_serializing_if = "is_zero")]
    pub reasoning_steps: usize,
    /// What the reward model made of them, unless they were too long for it.
    #[serde(flatten)]
    pub scores: Option<StepScores>,
    /// Why it has no scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether its answer is right, if there is a gold one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correct: Option<bool>,
    /// Why it is not longer.
    pub ending: Ending,
    /// How often it was sampled.
    pub samples: usize,
    #[serde(skip)]
    pub(super) tokens: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Candidate {
    pub(super) fn new(steps: Vec<String>, ending: Ending, tokens: usize) -> Self {
        Self {
            steps,
            reasoning_steps: 0,
            scores: None,
            error: None,
            correct: None,
            ending,
            samples: 1,
            tokens,
        }
    }

    /// Merges those that are alike, in the order that they came.
    pub(super) fn distinct(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let (mut distinct, mut places) = (Vec::<Self>::new(), HashMap::new());
        for candidate in all {
            let place = *(places.entry((candidate.steps.clone(), candidate.ending)))
                .or_insert(distinct.len());
            match distinct.get_mut(place) {
                Some(first) => first.samples += candidate.samples,
                None => distinct.push(candidate),
            }
        }
        distinct
    }

    /// Its steps as a solution to `problem`.
    pub fn solution(&self, problem: &Problem) -> Solution {
        let mut solution = problem.clone().with_steps(self.steps.clone());
        solution.reasoning_steps = self.reasoning_steps;
        solution
    }

    pub(super) fn score(&mut self, scored: Scored) {
        self.error = scored.as_ref().err().map(ToString::to_string);
        self.scores = scored.ok();
    }

    pub(super) fn goes_on(&self) -> bool {
        self.ending == Ending::Step && self.scores.is_some()
    }

    /// By score, but that one with no answer to come is below every other.
    pub(super) fn promise(&self, other: &Self) -> Ordering {
        let rank = |it: &Self| {
            let score = it.scores.as_ref().map(|scores| scores.score);
            (it.ending != Ending::Limit && !it.steps.is_empty() && score.is_some(), score)
        };
        rank(self).partial_cmp(&rank(other)).unwrap_or(Ordering::Equal)
    }

    /// Its text, if it ran to its end.
    fn text(&self) -> Option<String> {
        (self.ending == Ending::Solution).then(|| self.steps.join("\n\n"))
    }
}

/// The result for one problem. As JSON, it is a solution record with more fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// The problem.
    #[serde(flatten)]
    pub problem: Problem,
    /// The best candidate.
    #[serde(flatten)]
    pub chosen: Candidate,
    /// The tokens that the policy generated.
    pub tokens: usize,
    /// The other candidates, the best first.
    pub candidates: Vec<Candidate>,
    /// Whether the commonest answer among all the samples is right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub majority_correct: Option<bool>,
    /// Whether the answer whose samples' scores have the largest sum is right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weighted_correct: Option<bool>,
}

impl Found {
    /// Gathers one problem's trees.
    pub(super) fn of(trees: &[Tree]) -> Result<Self, Error> {
        let problem = trees[0].problem.clone();
        let mut all = Candidate::distinct(trees.iter().flat_map(|tree| tree.ended.clone()));
        let is_graded = problem.can_be_graded();
        for candidate in all.iter_mut().filter(|_| is_graded) {
            candidate.correct = solves(&problem, &candidate.steps.join("\n\n"), candidate.ending)?;
        }
        // Programs have no final answers to vote on.
        let can_vote = is_graded && problem.check.is_none();
        let majority_correct = can_vote.then(|| vote(&all, |_| 1.0));
        let score = |it: &Candidate| it.scores.as_ref().map_or(0.0, |scores| scores.score);
        let weighted_correct = can_vote.then(|| vote(&all, score));
        all.sort_by(|a, b| b.promise(a));
        // A tree's last round always leaves it a candidate.
        let chosen = all.remove(0);
        let tokens = trees.iter().map(|tree| tree.tokens).sum();
        Ok(Self { problem, chosen, tokens, candidates: all, majority_correct, weighted_correct })
    }

    fn all(&self) -> impl Iterator<Item = &Candidate> + Clone {
        [&self.chosen].into_iter().chain(&self.candidates)
    }
}

/// Whether the answer with the most weight is right. Among equals, the first wins.
fn vote(candidates: &[Candidate], weight: fn(&Candidate) -> f64) -> bool {
    let (mut groups, mut votes) = (AnswerGroups::default(), Vec::<(f64, &Candidate)>::new());
    for candidate in candidates {
        if let Some(group) = candidate.text().and_then(|text| groups.add(&text)) {
            votes.resize(votes.len().max(group + 1), (0.0, candidate));
            votes[group].0 += candidate.samples as f64 * weight(candidate);
        }
    }
    let winner = votes.into_iter().rev().max_by(|a, b| a.0.total_cmp(&b.0));
    winner.is_some_and(|(_, candidate)| candidate.correct == Some(true))
}

/// The results of a search. Rates are percentages, over the problems with a gold answer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Searched {
    /// One for each problem, in order.
    #[serde(skip)]
    pub found: Vec<Found>,
    /// How often the chosen solution is right.
    pub accuracy: Option<f64>,
    /// How often the commonest answer is.
    pub majority_vote: Option<f64>,
    /// How often the answer with the largest sum of scores is.
    pub weighted_vote: Option<f64>,
    /// How often some candidate is.
    pub pass_at_n: Option<f64>,
    /// How often a candidate taken at random is. For best-of-N, that is the policy alone.
    pub mean_accuracy: Option<f64>,
    /// All the problems.
    pub problems: usize,
    /// Those with a gold answer.
    pub graded: usize,
    /// The candidates that the reward model could not score.
    pub unscored: usize,
    /// What the policy generated.
    #[serde(flatten)]
    pub spent: Spent,
    /// The time that the policy took.
    pub sampling_seconds: f64,
    /// The time that the reward model took.
    pub scoring_seconds: f64,
}

impl Searched {
    pub(super) fn new(found: Vec<Found>, spent: Spent) -> Self {
        let errors =
            found.iter().flat_map(Found::all).filter_map(|it| it.error.as_ref()).collect_vec();
        let unscored = errors.len();
        if let Some(first) = errors.first() {
            tracing::warn!(
                "{unscored} candidates have no scores, and rank last; the first: {first}"
            );
        }
        let graded = found.iter().filter(|found| found.chosen.correct.is_some()).collect_vec();
        let rate = |of: fn(&Found) -> f64| Some(100.0 * mean(graded.iter().map(|it| of(it)))?);
        let of_votes = |of: fn(&Found) -> Option<bool>| {
            Some(100.0 * mean(found.iter().filter_map(of).map(f64::from))?)
        };
        Self {
            accuracy: rate(|found| (found.chosen.correct == Some(true)).into()),
            majority_vote: of_votes(|found| found.majority_correct),
            weighted_vote: of_votes(|found| found.weighted_correct),
            pass_at_n: rate(|found| found.all().any(|it| it.correct == Some(true)).into()),
            mean_accuracy: rate(|found| {
                let samples = found.all().map(|it| (it.samples as f64, it.correct == Some(true)));
                let right =
                    samples.clone().filter(|&(_, right)| right).fold(0.0, |sum, it| sum + it.0);
                right / samples.map(|(count, _)| count).sum::<f64>()
            }),
            problems: found.len(),
            graded: graded.len(),
            unscored,
            found,
            spent,
            sampling_seconds: 0.0,
            scoring_seconds: 0.0,
        }
    }
}
