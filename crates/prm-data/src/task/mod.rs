//! The built-in task: chains of arithmetic whose wrong steps are known.

mod chain;
#[cfg(test)]
mod tests;

use std::iter;
use std::str::FromStr;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::{Solution, held_out};
use chain::Chain;

const TEST_SHARE: f64 = 0.1;
/// Not a seed that a run would use: its validation split would then find nothing in `Train`.
const SPLIT_SEED: u64 = u64::from_be_bytes(*b"prm-task");
const MAX_STEPS: usize = 200;
const MAX_VALUE: u32 = 1_000;

/// The built-in task and its difficulty.
///
/// A problem such as `Start with 7 then + 3 then - 4` is solved by the steps `7 + 3 = 10` and
/// `10 - 4 = 6`. A wrong step states another result, and later steps carry on from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Task {
    /// The fewest steps in a solution.
    pub min_steps: usize,
    /// The most steps in a solution.
    pub max_steps: usize,
    /// Every number, right or wrong, is between 0 and this.
    pub max_value: u32,
    /// The most that a step adds or subtracts.
    pub max_operand: u32,
    /// Whether steps multiply, by 2 to 5, as well as add and subtract.
    pub products: bool,
    /// The share of solutions with an error.
    pub error_rate: f64,
    /// A flawed solution has between one error and this many.
    pub max_errors: usize,
    /// The share of flawed solutions whose final answer is right all the same.
    ///
    /// Such a solution has one more wrong step, which lands back on the right value.
    pub lucky_rate: f64,
    /// How many solutions in a row share a problem. Each is right or flawed on its own.
    pub solutions_per_problem: usize,
}

impl Default for Task {
    fn default() -> Self {
        Self {
            min_steps: 2,
            max_steps: 6,
            max_value: 12,
            max_operand: 4,
            products: false,
            error_rate: 0.5,
            max_errors: 1,
            lucky_rate: 0.0,
            solutions_per_problem: 1,
        }
    }
}

impl Task {
    /// Checks that the settings describe a task with problems in both splits.
    pub fn validate(&self) -> Result<(), TaskError> {
        let require = |holds: bool, setting, expected: &str| {
            holds
                .then_some(())
                .ok_or_else(|| TaskError::Setting { setting, expected: expected.into() })
        };
        require(self.min_steps >= 1, "min_steps", "at least 1")?;
        require(
            (self.min_steps..=MAX_STEPS).contains(&self.max_steps),
            "max_steps",
            &format!("between min_steps ({}) and {MAX_STEPS}", self.min_steps),
        )?;
        require(
            (1..=MAX_VALUE).contains(&self.max_value),
            "max_value",
            &format!("between 1 and {MAX_VALUE}"),
        )?;
        require(self.max_operand >= 1, "max_operand", "at least 1")?;
        require((0.0..=1.0).contains(&self.error_rate), "error_rate", "between 0 and 1")?;
        require(
            self.max_errors >= 1,
            "max_errors",
            "at least 1; for no errors, set error_rate to 0",
        )?;
        require((0.0..=1.0).contains(&self.lucky_rate), "lucky_rate", "between 0 and 1")?;
        require(
            self.lucky_rate == 0.0 || self.min_steps >= 2,
            "min_steps",
            "at least 2 when lucky_rate is above 0, since it takes one error to undo another",
        )?;
        require(self.solutions_per_problem >= 1, "solutions_per_problem", "at least 1")?;

        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let mut draws = (0..1_000).map(|_| Split::of(&Chain::draw(self, &mut rng).problem()));
        let first = draws.next();
        draws.any(|split| Some(split) != first).then_some(()).ok_or(TaskError::TooFewProblems)
    }

    /// An endless stream of one split's solutions, each with `answer`, `correct` and `labels`.
    ///
    /// Labels are true before the first error, false at each wrong step, and absent for the valid
    /// steps after an error. The stream is empty if [`validate`](Self::validate) fails.
    pub fn solutions(&self, split: Split, seed: u64) -> impl Iterator<Item = Solution> + use<> {
        let (task, valid) = (self.clone(), self.validate().is_ok());
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut current = None;
        let mut left = 0;
        iter::from_fn(move || {
            if valid && left == 0 {
                current = iter::repeat_with(|| Chain::draw(&task, &mut rng))
                    .find(|chain| Split::of(&chain.problem()) == split);
                left = task.solutions_per_problem;
            }
            let chain = current.as_ref()?;
            left -= 1;
            Some(chain.attempt(&task, &mut rng))
        })
    }

    /// Every word and number that can occur. In the task's text they are one space apart.
    #[doc(hidden)]
    pub fn words(&self) -> Vec<String> {
        let words = ["Start", "with", "then", "=", "+", "-"].into_iter();
        let words = words.chain(self.products.then_some("*")).map(String::from);
        words.chain((0..=self.max_value.min(MAX_VALUE)).map(|value| value.to_string())).collect()
    }
}

/// A part of the built-in task's problems, fixed by a hash of their text whatever the seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    /// About nine tenths of the problems.
    #[default]
    Train,
    /// The rest.
    Test,
}

impl Split {
    fn of(problem: &str) -> Self {
        if held_out(problem, TEST_SHARE, SPLIT_SEED) { Self::Test } else { Self::Train }
    }
}

impl FromStr for Split {
    type Err = TaskError;

    fn from_str(name: &str) -> Result<Self, TaskError> {
        match name.to_lowercase().as_str() {
            "train" => Ok(Self::Train),
            "test" => Ok(Self::Test),
            _ => Err(TaskError::UnknownSplit(name.into())),
        }
    }
}

/// Why the built-in task cannot be generated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// A setting is out of range.
    #[error("the task's {setting} must be {expected}")]
    Setting {
        /// The setting's name.
        setting: &'static str,
        /// The values that it may take.
        expected: String,
    },
    /// One split would be empty.
    #[error("the task has too few problems to hold some out; raise max_value or max_steps")]
    TooFewProblems,
    /// A split's name is not known.
    #[error("no split is named `{0}`; use train or test")]
    UnknownSplit(String),
}
