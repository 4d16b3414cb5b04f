//! What scoring gives for one solution.

use std::ops::Range;

use prm_data::Solution;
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

impl StepScores {
    /// The problem's logit, and then each step's.
    #[doc(hidden)]
    pub fn logits(&self) -> Vec<f32> {
        [&[self.problem_logit], &self.step_logits[..]].concat()
    }
}

/// One solution's result, as the command, the server and Python give it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ScoreLine<'a> {
    /// The solution's place in the whole input, by which shards are merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a serde_json::Value>,
    #[serde(flatten)]
    scores: Option<&'a StepScores>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spans: Option<Vec<[usize; 2]>>,
}

impl<'a> ScoreLine<'a> {
    /// With no index and no spans.
    pub fn new(solution: &'a Solution, scored: &'a Scored) -> Self {
        let (id, error) = (solution.id.as_ref(), scored.as_ref().err().map(ToString::to_string));
        Self { index: None, id, scores: scored.as_ref().ok(), error, spans: None }
    }

    /// With where each step starts and ends.
    pub fn with_spans(self, spans: &[Range<usize>]) -> Self {
        Self { spans: Some(spans.iter().map(|span| [span.start, span.end]).collect()), ..self }
    }
}
