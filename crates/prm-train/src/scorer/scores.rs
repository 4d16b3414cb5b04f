//! What scoring gives for one solution.

use serde::Serialize;

use crate::Unscored;

/// What a model makes of a solution. Higher is better.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepScores {
    /// The logit at the end of the problem, which only PUM trains.
    #[serde(skip)]
    pub problem_logit: f32,
    /// The log odds that each step is good.
    pub step_logits: Vec<f32>,
    /// Their sigmoids.
    pub step_scores: Vec<f64>,
    /// The step scores, aggregated. With no steps, the score at the end of the problem.
    pub score: f64,
    /// The first step whose score is not above the threshold. It is written as -1 if there is none.
    #[serde(serialize_with = "index_or_minus_one")]
    pub first_error: Option<usize>,
}

fn index_or_minus_one<S: serde::Serializer>(
    index: &Option<usize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_i64(index.map_or(-1, |index| index as i64))
}

/// A solution's scores, or why it has none.
pub type Scored = Result<StepScores, Unscored>;
