//! One problem of the `variables` task, and attempts at it.
//!
//! Only the reasoning should give an error away. Sums wrap round, so a wrong value is distributed as
//! a right one is. And every solution works out a distractor, whose place a redundant step takes,
//! so that all solutions to a problem are equally long.
//!
//! A rule (`h=c+2`) and a value (`h=0`) are each one word. With a word for each symbol, a small
//! transformer does not learn in minutes to look a name up.

use std::iter::repeat_with;

use itertools::{Itertools, iproduct};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::Task;
use crate::Solution;

/// So many attempts keep to their problem's usual order, and so share prefixes.
const USUAL_ORDER: f64 = 0.75;

/// Every word that can occur.
pub(super) fn words(task: &Task) -> Vec<String> {
    let (names, most) = (names(task), task.max_operand.min(task.max_value) as i32);
    let rules =
        iproduct!(&names, &names, -most..=most).map(|(a, b, change)| format!("{a}={b}{change:+}"));
    let values =
        iproduct!(&names, 0..=task.max_value).map(|(name, value)| format!("{name}={value}"));
    let others = ["Modulo".into(), format!("{}:", task.max_value + 1), "find".into(), "so".into()];
    others.into_iter().chain(names.iter().map(char::to_string)).chain(rules).chain(values).collect()
}

fn names(task: &Task) -> Vec<char> {
    ('a'..='z').take(task.max_steps + 2).collect()
}

/// A quantity is an earlier one plus a change.
#[derive(Clone, Copy, Default)]
struct Rule {
    source: usize,
    change: i32,
}

/// A step as it is written.
#[derive(Clone, Copy, Default)]
struct Line {
    rule: Rule,
    input: i32,
    result: i32,
    is_valid: bool,
}

/// Quantity 0 is given. Each up to the target follows from the one before, and two distractors come
/// after it.
pub(super) struct Network {
    modulus: i32,
    names: Vec<char>,
    given: i32,
    /// The first is not used.
    rules: Vec<Rule>,
    target: usize,
    /// The quantities in the order that the problem lists them.
    listed: Vec<usize>,
    usual_order: Vec<usize>,
}

impl Network {
    pub(super) fn draw(task: &Task, rng: &mut ChaCha8Rng) -> Self {
        let target = rng.random_range(task.min_steps..=task.max_steps) - 1;
        let sources = (0..target).chain([(); 2].map(|()| rng.random_range(0..target)));
        let rules = sources.map(|source| Rule { source, change: draw_change(task, rng) });
        let rules = [Rule::default()].into_iter().chain(rules).collect_vec();
        let (mut names, mut listed) = (names(task), (0..rules.len()).collect_vec());
        names.shuffle(rng);
        listed.shuffle(rng);
        let modulus = task.max_value as i32 + 1;
        let given = rng.random_range(0..modulus);
        let network = Self { modulus, names, given, rules, target, listed, usual_order: vec![] };
        Self { usual_order: network.order(rng), ..network }
    }

    pub(super) fn problem(&self) -> String {
        let words = self.listed.iter().map(|&quantity| match quantity {
            0 => format!("{}={}", self.names[0], self.given),
            _ => self.definition(quantity, self.rules[quantity]),
        });
        format!("Modulo {}: {} find {}", self.modulus, words.format(" "), self.names[self.target])
    }

    /// Writes out a solution, flawed as often as the task says.
    pub(super) fn attempt(&self, task: &Task, rng: &mut ChaCha8Rng) -> Solution {
        let is_usual = rng.random_bool(USUAL_ORDER);
        let mut order = if is_usual { self.usual_order.clone() } else { self.order(rng) };
        let (is_flawed, is_lucky) =
            (rng.random_bool(task.error_rate), rng.random_bool(task.lucky_rate));
        let misplaced = match (is_flawed, is_lucky) {
            (false, _) => None,
            (true, true) => Some(self.misplace(&mut order, rng)),
            (true, false) => self.misplace_as_if_right(&mut order, task, rng.clone()),
        };
        let miswritten = (is_flawed && !is_lucky).then(|| rng.random_range(1..=self.target));
        let lines = self.lines(|quantity, line| match miswritten == Some(quantity) {
            true => self.miswrite(quantity, line, task, rng),
            false => self.by_habit(line, task, rng),
        });

        let (mut steps, mut labels) = (Vec::new(), Vec::new());
        for (place, &quantity) in order.iter().enumerate() {
            let Line { rule, input, result, is_valid } = lines[quantity];
            let (source, name) = (self.names[rule.source], self.names[quantity]);
            let definition = self.definition(quantity, rule);
            steps.push(format!("{definition} {source}={input} so {name}={result}"));
            let is_good = is_valid && misplaced != Some(place);
            let follows_error = labels.contains(&Some(0.0));
            labels.push(if is_good { (!follows_error).then_some(1.0) } else { Some(0.0) });
        }
        let answer = self.lines(|_, line| line)[self.target].result;
        Solution {
            problem: self.problem(),
            steps,
            answer: Some(answer.to_string()),
            correct: Some(lines[self.target].result == answer),
            labels: Some(labels),
            ..Default::default()
        }
    }

    fn definition(&self, quantity: usize, Rule { source, change }: Rule) -> String {
        format!("{}={}{change:+}", self.names[quantity], self.names[source])
    }

    /// The needed quantities, with either distractor anywhere between its source and the target.
    fn order(&self, rng: &mut ChaCha8Rng) -> Vec<usize> {
        let (mut order, distractor) =
            ((1..=self.target).collect_vec(), self.target + rng.random_range(1..=2));
        order.insert(rng.random_range(self.rules[distractor].source..self.target), distractor);
        order
    }

    /// Each quantity's line, as `write` leaves it. Later ones go on from what it wrote.
    fn lines(&self, mut write: impl FnMut(usize, Line) -> Line) -> Vec<Line> {
        let mut lines = vec![Line { result: self.given, ..Line::default() }];
        for (quantity, &rule) in self.rules.iter().enumerate().skip(1) {
            lines.push(write(quantity, self.line(rule, lines[rule.source].result)));
        }
        lines
    }

    fn line(&self, rule: Rule, input: i32) -> Line {
        Line { rule, input, result: (input + rule.change).rem_euclid(self.modulus), is_valid: true }
    }

    /// A line with one fault, which changes its result.
    fn miswrite(&self, quantity: usize, valid: Line, task: &Task, rng: &mut ChaCha8Rng) -> Line {
        let Line { rule, input, .. } = valid;
        let mut faults = repeat_with(|| {
            let value = rng.random_range(0..self.modulus);
            match rng.random_range(0..4) {
                // A wrong operation or operand.
                0 => self.line(Rule { change: draw_change(task, rng), ..rule }, input),
                1 => self.line(rule, value),
                // Circular: the quantity is derived from itself.
                2 => self.line(Rule { source: quantity, ..rule }, value),
                _ => Line { result: value, ..valid },
            }
        });
        Line { is_valid: false, ..faults.find(|it| it.result != valid.result).unwrap_or(valid) }
    }

    /// Subtracts from the given number, whichever quantity the rule names.
    fn by_habit(&self, valid: Line, task: &Task, rng: &mut ChaCha8Rng) -> Line {
        if valid.rule.change >= 0 || !rng.random_bool(task.habit_rate) {
            return valid;
        }
        Line { is_valid: valid.input == self.given, ..self.line(valid.rule, self.given) }
    }

    /// Wrong solutions misplace a step as often as right ones do, or a repeated value would mark a
    /// right answer. It draws from a stream of its own, and so changes nothing else.
    fn misplace_as_if_right(
        &self,
        order: &mut Vec<usize>,
        task: &Task,
        mut rng: ChaCha8Rng,
    ) -> Option<usize> {
        rng.set_stream(!rng.get_stream());
        let lucky = task.error_rate * task.lucky_rate;
        let right = 1.0 - task.error_rate + lucky;
        (rng.random::<f64>() * right < lucky).then(|| self.misplace(order, &mut rng))
    }

    /// Moves a step before the one that it needs, or repeats one. Gives the bad step's place.
    fn misplace(&self, order: &mut Vec<usize>, rng: &mut ChaCha8Rng) -> usize {
        let last = order.len() - 1;
        let needs = (0..last).tuple_combinations();
        let needs =
            needs.filter(|&(earlier, later)| self.rules[order[later]].source == order[earlier]);
        if let Some(&(earlier, later)) = needs.collect_vec().choose(rng).filter(|_| rng.random()) {
            order[earlier..=later].rotate_right(1);
            return earlier;
        }
        order.retain(|&quantity| quantity <= self.target);
        // Where there is room, not right after itself.
        let place = rng.random_range(2.min(last - 1)..last);
        order.insert(place, order[rng.random_range(0..1.max(place - 1))]);
        place
    }
}

/// It may be 0, or a repeated value would mark a wrong step.
fn draw_change(task: &Task, rng: &mut ChaCha8Rng) -> i32 {
    rng.random_range(-(task.max_operand as i32)..=task.max_operand as i32)
}
