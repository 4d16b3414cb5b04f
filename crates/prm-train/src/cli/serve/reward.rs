//! OpenRLHF's `POST /get_reward`: one number for each completion.

use crate::Unscored;
use axum::extract::State;
use axum::response::Response;
use itertools::Itertools;
use metrics::counter;
use prm_data::Solution;
use prm_data::internal::{Exchange, MAX_STEPS, Reply};
use prm_data::metrics::Aggregate;
use serde::Deserialize;
use serde_json::json;

use super::error::{Refusal, json_reply};
use super::score::aggregated;
use super::state::{Body, Shared};

#[derive(Deserialize)]
pub struct Request {
    /// Each a prompt with its completion, or the messages that follow the prompt.
    query: Vec<Reply>,
    prompts: Option<Vec<String>>,
    aggregate: Option<Aggregate>,
}

pub async fn answer(
    State(server): Shared,
    Body(request): Body<Request>,
) -> Result<Response, Refusal> {
    if request.prompts.as_ref().is_some_and(|prompts| prompts.len() != request.query.len()) {
        return Err(Refusal::invalid("`prompts` and `query` differ in length"));
    }
    let solutions = request.query.into_iter().enumerate().map(|(index, query)| {
        let prompt = request.prompts.as_ref().map(|prompts| prompts[index].as_str());
        let Reply::Text(query) = &query else {
            let read = query.read(prompt.unwrap_or_default(), &server.splitter);
            return read
                .map(|it| it.0)
                .map_err(|it| Refusal::Invalid(format!("query[{index}]: {it}")));
        };
        let Exchange { problem, reply, .. } = Exchange::split(query, prompt).ok_or_else(|| {
            let cause = "has no known chat template, and `prompts` does not say how it begins";
            Refusal::Invalid(format!("query[{index}] {cause}"))
        })?;
        Ok(Solution::new(problem, server.splitter.split_at_most(&reply, MAX_STEPS + 1)))
    });

    let answered = server.queue.score(solutions.try_collect()?).await?;
    let earned = answered.results.into_iter().map(|(solution, scored)| {
        let reason = match scored {
            _ if solution.steps.is_empty() => "empty",
            Ok(scores) => return Some(aggregated(scores, request.aggregate).score),
            Err(Unscored::TooLong { .. } | Unscored::TooMuchText { .. }) => "too_long",
            Err(_) => "unscored",
        };
        counter!("prm_floored_total", "reason" => reason).increment(1);
        None
    });
    let earned = earned.collect_vec();
    let with_floor = |floor| earned.iter().map(|reward| reward.unwrap_or(floor)).collect_vec();
    Ok(json_reply(&json!({
        "rewards": with_floor(server.floor),
        "scores": with_floor(0.0),
        "extra_logs": {"floored": earned.iter().map(|it| u8::from(it.is_none())).collect_vec()},
    })))
}
