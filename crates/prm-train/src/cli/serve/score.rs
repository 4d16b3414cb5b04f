//! `POST /v1/score`.

use std::ops::Range;

use crate::{ScoreLine, StepScores};
use axum::extract::State;
use axum::response::Response;
use itertools::Itertools;
use prm_data::internal::Reply;
use prm_data::metrics::Aggregate;
use prm_data::{Record, Solution, Splitter};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Refusal, json_reply};
use super::state::{Body, Shared};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// Some clients always name one.
    #[serde(rename = "model")]
    _model: Option<String>,
    solutions: Vec<Value>,
    aggregate: Option<Aggregate>,
}

pub async fn answer(
    State(server): Shared,
    Body(request): Body<Request>,
) -> Result<Response, Refusal> {
    let (mut solutions, mut spans) = (Vec::new(), Vec::new());
    for (index, mut row) in request.solutions.into_iter().enumerate() {
        // A policy's empty reply must not cost the rest of its batch their scores.
        if row["steps"].is_null() && row["solution"].as_str().is_some_and(|it| it.trim().is_empty())
        {
            (row["solution"], row["steps"]) = (Value::Null, json!([]));
        }
        let name = format!("solutions[{index}]");
        let record =
            Record::from_json(row.clone(), &name, &server.reading).map_err(Refusal::invalid)?;
        let Ok([solution]) = <[_; 1]>::try_from(record.into_solutions()) else {
            return Err(Refusal::Invalid(format!(
                "{name}: must be one solution, with `steps` or `solution`"
            )));
        };
        spans.push(find_spans(&row, &solution, &server.splitter));
        solutions.push(solution);
    }

    let answered = server.queue.score(solutions).await?;
    let results = answered.results.into_iter().zip(spans).map(|((solution, scored), spans)| {
        let scored = scored.map(|scores| aggregated(scores, request.aggregate));
        json!(ScoreLine::new(&solution, &scored).with_spans(&spans))
    });
    Ok(json_reply(&json!({"results": results.collect_vec()})))
}

pub fn aggregated(mut scores: StepScores, aggregate: Option<Aggregate>) -> StepScores {
    scores.score = aggregate.and_then(|how| how.apply(&scores.step_scores)).unwrap_or(scores.score);
    scores
}

/// The spans in the text that the steps were split from, whatever its field is called, or else in
/// the steps joined by blank lines.
fn find_spans(row: &Value, solution: &Solution, splitter: &Splitter) -> Vec<Range<usize>> {
    let fields = row.as_object().into_iter().flat_map(|fields| fields.values());
    let mut texts = [&row["solution"]].into_iter().chain(fields).filter_map(Value::as_str);

    if let Some(text) = texts.find(|it| splitter.split(it) == solution.steps) {
        return splitter.spans(text);
    }
    Reply::spans_if_joined(&solution.steps)
}
