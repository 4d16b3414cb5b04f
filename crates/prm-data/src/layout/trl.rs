//! TRL's stepwise, preference and unpaired-preference columns.

use serde_json::Value;

use super::{Parsed, Parser};
use crate::error::Fault;
use crate::row::chat;
use crate::row::{PROBLEM, Row, flag, nullable, probability, text};
use crate::{Pair, Record, Solution};

const DIFFERENT_PROMPTS: &str = "`chosen` and `rejected` answer different prompts";

impl Parser {
    pub(super) fn trl_stepwise(&mut self, mut row: Row) -> Parsed {
        let solution = Solution {
            id: row.id()?,
            problem: row.problem()?,
            steps: row.list("completions", text)?,
            labels: Some(row.list("labels", nullable(probability))?),
            answer: self.gold(&mut row)?,
            correct: row.optional("correct", flag)?,
            ..Solution::default()
        };
        self.remark_on_unused(&row, false);
        Ok(Some(Record::Solution(solution)))
    }

    pub(super) fn trl_preference(&mut self, mut row: Row) -> Parsed {
        let sides = ["chosen", "rejected"];
        sides.iter().for_each(|name| row.expand_cell(name, Value::is_object));
        if sides.iter().filter_map(|name| row.fields.get(*name)).any(chat::uses_tools) {
            return self.pair_of_episodes(row);
        }
        let (asked, mut chosen) = reply(&mut row, "chosen")?;
        let (also_asked, mut rejected) = reply(&mut row, "rejected")?;
        if asked != also_asked {
            return Err(Fault::row(DIFFERENT_PROMPTS));
        }
        let problem = if !asked.is_empty() && !row.has("problem") {
            asked
        } else if PROBLEM.iter().any(|name| row.names(name)) {
            row.problem()?
        } else {
            let length = shared_prompt(&chosen, &rejected).len();
            rejected.drain(..length);
            chosen.drain(..length).as_str().trim().to_owned()
        };
        if problem.is_empty() {
            return Err(row.missing("prompt"));
        }
        let (chosen, rejected) =
            (self.split_solution(&chosen).steps, self.split_solution(&rejected).steps);
        self.checked_pair(Pair { problem, prefix: Vec::new(), chosen, rejected, target: 1.0 })
    }

    /// A pair has no room for context, so each turn begins with its own, as the model reads it.
    fn pair_of_episodes(&mut self, mut row: Row) -> Parsed {
        let chosen = row.required("chosen", chat::episode)?.solution();
        let rejected = row.required("rejected", chat::episode)?.solution();
        if chosen.problem != rejected.problem {
            return Err(Fault::row(DIFFERENT_PROMPTS));
        }
        let is_stated = chosen.problem.is_empty() || row.has("problem");
        let problem = if is_stated { row.problem()? } else { chosen.problem.clone() };
        let [chosen, rejected] = [chosen, rejected].map(|it| it.steps_in_context().into_owned());
        self.checked_pair(Pair { problem, prefix: Vec::new(), chosen, rejected, target: 1.0 })
    }

    pub(super) fn trl_unpaired(&mut self, mut row: Row) -> Parsed {
        let split = match row.fields.get("completion").is_some_and(chat::uses_tools) {
            true => row.required("completion", chat::episode)?.solution(),
            false => self.split_solution(&row.required("completion", text)?),
        };
        if split.steps.is_empty() {
            return Err(row.missing("completion"));
        }
        let solution = Solution {
            id: row.id()?,
            problem: row.problem()?,
            answer: self.gold(&mut row)?,
            correct: Some(row.required("label", flag)?),
            ..split
        };
        self.remark_on_unused(&row, false);
        Ok(Some(Record::Solution(solution)))
    }
}

/// The prompt inside a conversational field, if it has one, and the reply.
fn reply(row: &mut Row, name: &str) -> Result<(String, String), Fault> {
    row.required(name, |value| match value {
        Value::Array(_) => chat::exchange(value),
        other => Ok((String::new(), text(other)?)),
    })
}

/// The whole lines that two texts begin with, or failing that the whole words.
fn shared_prompt<'a>(a: &'a str, b: &str) -> &'a str {
    let length = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let shared = &a[..a.floor_char_boundary(length)];
    &shared[..shared.rfind('\n').or_else(|| shared.rfind(' ')).unwrap_or(0)]
}
