//! An agent's episodes with a calculator, in which a bad turn misreads the last result.
//!
//! The calculator counts modulo one more than the largest value, so every value is as likely in a
//! good turn as in a bad one. Only the context before a turn tells them apart.

use itertools::Itertools;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::Task;
use crate::Solution;

pub const WORDS: [&str; 5] =
    ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "Answer"];

pub struct Errand {
    start: u32,
    terms: Vec<u32>,
}

impl Errand {
    pub fn draw(task: &Task, rng: &mut ChaCha8Rng) -> Self {
        // The last turn gives the answer.
        let calls = rng.random_range(task.min_steps..=task.max_steps) - 1;
        let terms = (0..calls).map(|_| rng.random_range(1..=task.max_operand)).collect();
        Self { start: rng.random_range(0..=task.max_value), terms }
    }

    pub fn problem(&self) -> String {
        let terms = self.terms.iter().map(|term| format!(" then + {term}")).join("");
        format!("Start with {}{terms}", self.start)
    }

    pub fn attempt(&self, task: &Task, rng: &mut ChaCha8Rng) -> Solution {
        let (modulus, turns) = (task.max_value + 1, self.terms.len() + 1);
        let bad = rng.random_bool(task.error_rate).then(|| rng.random_range(0..turns));
        let (mut solution, mut value) = (Solution::new(self.problem(), Vec::new()), self.start);
        solution.step_context.push(String::new());
        for turn in 0..turns {
            if bad == Some(turn) {
                value = (value + rng.random_range(1..modulus)) % modulus;
            }
            let Some(term) = self.terms.get(turn) else { break };
            solution.steps.push(format!("<tool_call> {value} + {term} </tool_call>"));
            value = (value + term) % modulus;
            solution.step_context.push(format!("<tool_response> {value} </tool_response>"));
        }
        solution.steps.push(format!("Answer {value}"));
        solution.answer =
            Some(((self.start + self.terms.iter().sum::<u32>()) % modulus).to_string());
        let label = |turn| (turn <= bad.unwrap_or(turn)).then_some(f32::from(bad != Some(turn)));
        solution.with_labels((0..turns).map(label).collect()).with_outcome(bad.is_none())
    }
}
