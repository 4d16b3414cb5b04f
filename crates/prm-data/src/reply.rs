//! What a trainer hands over to be scored: a policy's reply, in one of three forms.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

use crate::row::chat;
use crate::special_tokens::unpadded;
use crate::{DataError, MAX_STEPS, Solution, Splitter};

/// A policy's reply.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a solution's text, a list of steps, or a list of messages")]
pub enum Reply {
    /// It is split into steps.
    Text(String),
    /// They are taken as given.
    Steps(Vec<String>),
    /// An episode's messages. Each of the assistant's is a step.
    Turns(Vec<serde_json::Map<String, Value>>),
}

impl Reply {
    /// The solution, and each step's span in code points: in the text, or else in the steps joined
    /// by blank lines. An empty reply has no steps.
    pub fn read(
        self,
        problem: &str,
        splitter: &Splitter,
    ) -> Result<(Solution, Vec<Range<usize>>), DataError> {
        let (mut solution, mut spans) = (Solution::new(problem, Vec::new()), None);
        match self {
            Self::Text(text) => {
                let bare = unpadded(&text);
                solution.steps = splitter.split_at_most(bare, MAX_STEPS + 1);
                let before = text[..text.find(bare).unwrap_or(0)].chars().count();
                let moved = |span: Range<usize>| span.start + before..span.end + before;
                spans = Some(splitter.spans(bare).into_iter().map(moved).collect());
            }
            Self::Steps(steps) => solution.steps = steps,
            Self::Turns(turns) => {
                let episode = chat::episode(turns.into());
                let episode =
                    episode.map_err(|it| DataError::Setting(format!("expected {}", it.0)))?;
                let parts = [problem, &episode.problem].into_iter().filter(|it| !it.is_empty());
                solution.problem = Vec::from_iter(parts).join("\n\n");
                (solution.steps, solution.step_context) = (episode.steps, episode.step_context);
            }
        }
        if solution.steps.len() > MAX_STEPS {
            return Err(DataError::Setting(format!("more steps than the limit of {MAX_STEPS}")));
        }
        let spans = spans.unwrap_or_else(|| Self::spans_if_joined(&solution.steps));
        Ok((solution, spans))
    }

    /// Each step's span in the steps joined by blank lines.
    pub fn spans_if_joined(steps: &[String]) -> Vec<Range<usize>> {
        let spans = steps.iter().scan(0, |start, step| {
            let span = *start..*start + step.chars().count();
            *start = span.end + 2;
            Some(span)
        });
        spans.collect()
    }
}
