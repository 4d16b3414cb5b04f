//! Several samples to a row: pools, and what vLLM and OpenAI's Batch API write.

use serde_json::Value;

use super::detect::SAMPLES;
use super::{CopyBudget, Parsed, Parser};
use crate::error::{Fault, counted};
use crate::row::chat;
use crate::row::{Converted, PROBLEM, Row, flag, nullable, text};
use crate::{Dropped, Quirk, Record, Solution, Truncated, thinking};

#[derive(Default)]
struct Sample {
    text: String,
    /// In place of the text, if it has tool calls.
    episode: Option<chat::Episode>,
    finish_reason: Option<String>,
}

impl Parser {
    pub(super) fn pool(&mut self, mut row: Row) -> Parsed {
        let prompt = row.has_only_prompt();
        let problem = row.problem()?;
        let samples = row.list(row.first_of(&SAMPLES), sample)?;
        self.samples(row, problem, samples, prompt)
    }

    pub(super) fn vllm(&mut self, mut row: Row) -> Parsed {
        let problem = stated_problem(&mut row)?;
        let samples = row.list("outputs", sample)?;
        self.samples(row, problem, samples, true)
    }

    pub(super) fn openai_batch(&mut self, mut row: Row) -> Parsed {
        let mut response = row.optional("response", Ok)?.unwrap_or_default();
        if row.has("error") || response["status_code"].as_u64().is_some_and(|code| code != 200) {
            self.tally.count_dropped(Dropped::FailedRequest);
            return Ok(None);
        }
        // Early versions of vLLM wrote the body in place of the response.
        let mut body =
            Row::from_json(response.get_mut("body").map(Value::take).unwrap_or(response))?;
        let samples = if body.has("output") {
            vec![response_sample(&body)]
        } else {
            body.list("choices", sample)?
        };
        if !self.options.columns.contains_key("id") {
            let id = row.required("custom_id", Ok)?;
            row.fields.insert("id".into(), id);
        }
        let problem = stated_problem(&mut row)?;
        self.samples(row, problem, samples, true)
    }

    /// `prompt` says that `problem` is what the policy was sent: wrapped in a template, or empty.
    fn samples(
        &mut self,
        mut row: Row,
        problem: String,
        samples: Vec<Sample>,
        prompt: bool,
    ) -> Parsed {
        if samples.is_empty() {
            return Err(Fault::row("the list of samples is empty"));
        }
        let verdicts = one_each(&mut row, "correct", samples.len(), flag)?;
        let reasons = one_each(&mut row, "finish_reason", samples.len(), text)?;
        let mut shared = Solution {
            id: row.id()?,
            problem,
            answer: self.gold(&mut row)?,
            ..Solution::default()
        };
        shared.subset = row.subset("subset")?;
        self.remark_on_unused(&row, true);
        if let Some(answers) = &self.answers {
            // Samples that all have their verdicts can do without an answer.
            let judged = verdicts.iter().all(Option::is_some);
            let joined = answers.join(&mut shared, prompt, &mut self.tally);
            joined.or_else(|fault| judged.then_some(()).ok_or(fault))?;
        }
        if shared.problem.is_empty() {
            return Err(Fault::row("the row has samples, but not the problem that they answer").remedy(
                "pass --answers with a file that has a `problem` and an `answer` for each `custom_id`",
            ));
        }

        let (mut pool, mut budget) = (Vec::new(), CopyBudget::new());
        for ((sample, correct), reason) in samples.into_iter().zip(verdicts).zip(reasons) {
            let Solution { steps, step_context, reasoning_steps, unsplit, .. } = (sample.episode)
                .map_or_else(|| self.split_solution(&sample.text), chat::Episode::solution);
            let copy = budget.copy(&shared)?;
            let solution =
                Solution { steps, step_context, reasoning_steps, unsplit, correct, ..copy };
            match self.if_finished(solution, sample.finish_reason.or(reason).as_deref()) {
                Some(kept) if kept.steps.is_empty() => self.tally.count_dropped(Dropped::Empty),
                kept => pool.extend(kept),
            }
        }
        Ok((!pool.is_empty()).then_some(Record::Pool(pool)))
    }

    /// Drops a sample that failed or was cut at the token limit, or marks a cut one wrong.
    pub(super) fn if_finished(
        &mut self,
        solution: Solution,
        finish_reason: Option<&str>,
    ) -> Option<Solution> {
        let reason = match finish_reason.unwrap_or_default().trim().to_lowercase().as_str() {
            "abort" | "aborted" | "content_filter" | "error" => Dropped::FailedRequest,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" => Dropped::Truncated,
            _ => return Some(solution),
        };
        if reason == Dropped::Truncated
            && self.options.truncated == Truncated::Wrong
            && !solution.steps.is_empty()
        {
            self.tally.count_quirk(Quirk::Truncated);
            return Some(Solution { correct: Some(false), ..solution });
        }
        self.tally.count_dropped(reason);
        None
    }
}

/// The row's problem, or an empty one for the answers file to fill.
fn stated_problem(row: &mut Row) -> Result<String, Fault> {
    if PROBLEM.iter().any(|name| row.has(name)) { row.problem() } else { Ok(String::new()) }
}

/// An optional list that has an item for each sample. A lone sample's item may be bare.
fn one_each<T>(
    row: &mut Row,
    name: &str,
    samples: usize,
    convert: fn(Value) -> Converted<T>,
) -> Result<Vec<Option<T>>, Fault> {
    row.expand_cell(name, |_| true);
    if samples == 1 && !row.fields.get(name).is_some_and(Value::is_array) {
        return Ok(vec![row.optional(name, convert)?]);
    }
    match row.optional_list(name, nullable(convert))? {
        None => Ok(std::iter::repeat_with(|| None).take(samples).collect()),
        Some(items) if items.len() == samples => Ok(items),
        Some(items) => {
            let (samples, items) = (counted(samples, "sample"), counted(items.len(), "value"));
            Err(Fault::row(format!("{samples} but {items} in `{name}`")))
        }
    }
}

/// Plain text, turns, or a choice with `text` or `message`, and a `finish_reason`.
fn sample(mut value: Value) -> Converted<Sample> {
    if chat::uses_tools(&value) {
        return Ok(Sample { episode: Some(chat::episode(value)?), ..Sample::default() });
    }
    let finish_reason = value["finish_reason"].as_str().map(String::from);
    let text = if value.is_array() {
        chat::exchange(value)?.1
    } else if let Some(message) = value.get_mut("message").filter(|m| !m.is_null()) {
        chat::content(message.take())?
    } else {
        let reasoning = chat::reasoning(&value).to_owned();
        thinking::joined(
            &reasoning,
            &text(value.get_mut("text").map(Value::take).unwrap_or(value))?,
        )
    };
    Ok(Sample { text, finish_reason, episode: None })
}

/// The one sample in a body from the Responses API.
fn response_sample(body: &Row) -> Sample {
    let items = body.fields["output"].as_array().into_iter().flatten();
    let texts = items.flat_map(|item| {
        let parts = item["content"].as_array().into_iter().flatten();
        let end = if item["type"] == "reasoning" { thinking::CLOSE } else { "\n\n" };
        parts.filter_map(|part| part["text"].as_str()).flat_map(move |text| [text, end])
    });
    let reason = body.at_path("incomplete_details.reason").and_then(|why| text(why).ok());
    Sample { text: texts.collect(), finish_reason: reason, episode: None }
}
