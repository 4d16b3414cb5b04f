//! One problem of the built-in task, and attempts at it.
//!
//! Only the arithmetic should give an error away. So a problem is drawn before it is known whether
//! its solution will be flawed, and each value is drawn evenly from those in reach, with the
//! operations derived from them. A wrong result is then drawn as a right one would be, given the
//! value before it and the operations after it.

use std::fmt;
use std::ops::RangeInclusive;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::{IndexedRandom, index};
use rand_chacha::ChaCha8Rng;

use super::{Task, TaskKind};
use crate::Solution;

/// Each of these that fits is drawn for one step in [`FACTOR_ODDS`].
const FACTORS: RangeInclusive<u32> = 2..=5;
const FACTOR_ODDS: u32 = 8;

#[derive(Clone, Copy)]
enum Operation {
    Add(u32),
    Subtract(u32),
    /// By 2 or more, so that a wrong value stays wrong. Never of 0, where right solutions would linger.
    Multiply(u32),
}

impl Operation {
    fn factors(value: u32, task: &Task) -> impl Iterator<Item = u32> {
        FACTORS
            .filter(move |factor| task.products && (1..=task.max_value).contains(&(value * factor)))
    }

    /// The values that adding or subtracting can lead to.
    fn sums(value: u32, task: &Task) -> RangeInclusive<u32> {
        value.saturating_sub(task.max_operand)
            ..=task.max_value.min(value.saturating_add(task.max_operand))
    }

    fn draw(value: u32, task: &Task, rng: &mut ChaCha8Rng) -> Self {
        if let Some(factor) =
            Self::factors(value, task).nth(rng.random_range(0..FACTOR_ODDS) as usize)
        {
            return Self::Multiply(factor);
        }
        // An operand of 0 is allowed, or a repeated value would mark a wrong step.
        let result = rng.random_range(Self::sums(value, task));
        if result > value || (result == value && rng.random()) {
            Self::Add(result - value)
        } else {
            Self::Subtract(value - result)
        }
    }

    /// In proportion to the chance that `draw` gives this operation after `value`, where it fits.
    fn likelihood(self, value: u32, task: &Task) -> f64 {
        match self {
            Self::Multiply(_) => 1.0,
            _ => {
                let of_products =
                    Self::factors(value, task).count() as f64 / f64::from(FACTOR_ODDS);
                (1.0 - of_products) / Self::sums(value, task).count() as f64
            }
        }
    }

    /// The chance that `draw` leads from `value` to `result`.
    fn chance(value: u32, result: u32, task: &Task) -> f64 {
        let is_product = Self::factors(value, task).any(|factor| value * factor == result);
        let is_sum = Self::sums(value, task).contains(&result);
        f64::from(is_product) / f64::from(FACTOR_ODDS)
            + f64::from(is_sum) * Self::Add(0).likelihood(value, task)
    }

    fn apply(self, value: u32) -> u32 {
        match self {
            Self::Add(operand) => value + operand,
            Self::Subtract(operand) => value - operand,
            Self::Multiply(operand) => value * operand,
        }
    }

    /// The values up to `max_value` that this operation takes into `results`.
    fn inputs(self, results: &RangeInclusive<u32>, max_value: u32) -> RangeInclusive<u32> {
        let (low, high) = (*results.start(), *results.end());
        match self {
            Self::Add(operand) => low.saturating_sub(operand)..=high - operand,
            Self::Subtract(operand) => low + operand..=max_value.min(high + operand),
            Self::Multiply(operand) => low.div_ceil(operand).max(1)..=high / operand,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(operand) => write!(f, "+ {operand}"),
            Self::Subtract(operand) => write!(f, "- {operand}"),
            Self::Multiply(operand) => write!(f, "* {operand}"),
        }
    }
}

struct Step {
    operation: Operation,
    /// The result in the right solution.
    truth: u32,
    /// The results from which the later steps stay in range.
    room: RangeInclusive<u32>,
}

/// A starting value and the operations to apply to it.
pub(super) struct Chain {
    start: u32,
    steps: Vec<Step>,
    answer: u32,
}

impl Chain {
    pub(super) fn draw(task: &Task, rng: &mut ChaCha8Rng) -> Self {
        let mut room = 0..=task.max_value;
        let start = rng.random_range(room.clone());
        let mut value = start;
        let mut steps = Vec::new();
        for _ in 0..rng.random_range(task.min_steps..=task.max_steps) {
            let operation = Operation::draw(value, task, rng);
            value = operation.apply(value);
            steps.push(Step { operation, truth: value, room: room.clone() });
        }
        for step in steps.iter_mut().rev() {
            step.room = room;
            room = step.operation.inputs(&step.room, task.max_value);
        }
        Self { start, steps, answer: value }
    }

    pub(super) fn problem(&self) -> String {
        let operations = self.steps.iter().map(|step| step.operation).format(" then ");
        format!("Start with {} then {operations}", self.start)
    }

    /// Writes out a solution, flawed as often as the task says.
    pub(super) fn attempt(&self, task: &Task, rng: &mut ChaCha8Rng) -> Solution {
        let (errors, recovery) = self.plan_errors(task, rng);
        let (mut steps, mut labels) = (Vec::new(), Vec::new());
        let (mut value, mut flawed) = (self.start, false);
        for (position, step) in self.steps.iter().enumerate() {
            let valid = step.operation.apply(value);
            let result = if recovery == Some(position) {
                step.truth
            } else if errors.contains(&position) {
                let wrong = self.wrong_results(position, value, task);
                wrong.choose_weighted(rng, |it| it.1).map_or(valid, |it| it.0)
            } else {
                valid
            };
            steps.push(format!("{value} {} = {result}", step.operation));
            labels.push(if result == valid { (!flawed).then_some(1.0) } else { Some(0.0) });
            flawed |= result != valid;
            value = result;
        }
        Solution {
            problem: self.problem(),
            steps,
            answer: Some(self.answer.to_string()),
            correct: Some(value == self.answer),
            labels: Some(labels),
            ..Default::default()
        }
    }

    /// The results after `value` that are neither valid nor back on the right track, with weights.
    fn wrong_results(&self, position: usize, value: u32, task: &Task) -> Vec<(u32, f64)> {
        let (step, later) = (&self.steps[position], &self.steps[position + 1..]);
        let weighed = |result: u32| {
            // Version 1 left the value before out, so a wrong result could be a leap.
            let first = match task.kind {
                TaskKind::ArithmeticV1 => 1.0,
                _ => Operation::chance(value, result, task),
            };
            let walk = later.iter().fold((result, first), |(value, chance), later| {
                (later.operation.apply(value), chance * later.operation.likelihood(value, task))
            });
            (first > 0.0).then_some((result, walk.1))
        };
        let right = [step.operation.apply(value), step.truth];
        step.room.clone().filter(|result| !right.contains(result)).filter_map(weighed).collect()
    }

    /// The steps that go astray, and the later one, if any, that lands back on the right value.
    fn plan_errors(&self, task: &Task, rng: &mut ChaCha8Rng) -> (Vec<usize>, Option<usize>) {
        if !rng.random_bool(task.error_rate) {
            return (Vec::new(), None);
        }
        // Never empty: the last result always has a neighbour.
        let before = [self.start].into_iter().chain(self.steps.iter().map(|step| step.truth));
        let open = (0..self.steps.len()).zip(before);
        let open = open.positions(|(at, value)| !self.wrong_results(at, value, task).is_empty());
        let open = open.collect_vec();
        let lucky = open.len() >= 2 && rng.random_bool(task.lucky_rate);
        let recoveries = usize::from(lucky);
        let count = rng.random_range(1..=task.max_errors.min(open.len() - recoveries));
        let drawn = index::sample(rng, open.len(), count + recoveries);
        let mut errors = drawn.iter().map(|place| open[place]).sorted().collect_vec();
        let recovery = errors.pop_if(|_| lucky);
        (errors, recovery)
    }
}
