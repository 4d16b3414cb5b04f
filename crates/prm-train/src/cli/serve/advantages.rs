//! `POST /v1/advantages`: the advantage of each of a policy's tokens, as prm's own GRPO has it.

use std::ops::Range;

use axum::extract::State;
use axum::response::Response;
use itertools::Itertools;
use prm_data::credit::Credit;
use prm_data::internal::Reply;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Refusal, json_reply};
use super::state::{Body, Shared};
use crate::{Credited, ScoreLine, TokenCredit};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    solutions: Vec<Sample>,
    /// By default, the one that suits the model.
    credit: Option<Credit>,
    step_weight: Option<f64>,
    outcome_weight: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    problem: String,
    #[serde(alias = "steps", alias = "messages")]
    solution: Reply,
    offsets: Vec<Range<usize>>,
    #[serde(default)]
    reward: f64,
    /// By default, the problem.
    group: Option<Value>,
}

pub async fn answer(
    State(server): Shared,
    Body(request): Body<Request>,
) -> Result<Response, Refusal> {
    let (mut solutions, mut replies) = (Vec::new(), Vec::new());
    for (index, sample) in request.solutions.into_iter().enumerate() {
        let Sample { problem, solution, offsets, reward, group } = sample;
        let (solution, spans) = (solution.read(&problem, &server.splitter))
            .map_err(|cause| Refusal::Invalid(format!("solutions[{index}]: {cause}")))?;
        let group = group.unwrap_or_else(|| solution.problem.clone().into()).to_string();
        replies.push(Credited { group, reward, logits: None, spans, offsets });
        solutions.push(solution);
    }
    let results = server.queue.score(solutions).await?.results;
    for (reply, (_, scored)) in replies.iter_mut().zip(&results) {
        reply.logits = scored.as_ref().ok().map(|scores| scores.logits());
    }
    let [step_weight, outcome_weight] =
        [request.step_weight, request.outcome_weight].map(|it| it.unwrap_or(1.0));
    let credit = request.credit.unwrap_or_else(|| server.scorer.credit());
    let rule = TokenCredit { credit, step_weight, outcome_weight };
    let advantages = rule.advantages(&replies).map_err(Refusal::invalid)?;
    let lines =
        itertools::izip!(&results, &replies, advantages).map(|((solution, scored), reply, own)| {
            let mut line = json!(ScoreLine::new(solution, scored).with_spans(&reply.spans));
            line["advantages"] = own.into();
            line
        });
    Ok(json_reply(&json!({"results": lines.collect_vec()})))
}
