//! What scoring gives for one solution.

use prm_core::EncodeError;
use serde::Serialize;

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

/// Why one solution has no scores, while those beside it do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unscored {
    /// It has more tokens than the limit. It is never cut, as its error may lie in the part cut off.
    #[error("too long: {tokens} tokens, and the limit is {limit}")]
    TooLong {
        /// Its tokens.
        tokens: usize,
        /// The limit.
        limit: usize,
    },
    /// It has so much text that its tokens were not counted, which would take long.
    #[error("too long: {bytes} bytes, and the limit is {limit} tokens")]
    TooMuchText {
        /// Its text's size.
        bytes: usize,
        /// The limit on tokens.
        limit: usize,
    },
    /// It could not be tokenised.
    #[error(transparent)]
    Encode(#[from] EncodeError),
    /// The model's output is infinite or not a number.
    #[error("the model gave a logit that is not finite")]
    NotFinite,
}

/// A solution's scores, or why it has none.
pub type Scored = Result<StepScores, Unscored>;
