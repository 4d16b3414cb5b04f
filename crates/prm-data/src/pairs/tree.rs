//! Solutions merged into one tree of prefixes for each problem.

use std::collections::HashMap;

use crate::{Pair, Solution};

/// What the labels of all solutions say about one step after one prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rating {
    Unlabelled,
    Good,
    Bad,
    /// Good in one solution and bad in another.
    Disputed,
}

impl Rating {
    pub fn of(solution: &Solution, step: usize) -> Self {
        match solution.labels.as_ref().and_then(|labels| *labels.get(step)?) {
            None => Self::Unlabelled,
            Some(good) if good < 0.5 => Self::Bad,
            Some(_) => Self::Good,
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unlabelled, only) | (only, Self::Unlabelled) => only,
            _ if self == other => self,
            _ => Self::Disputed,
        }
    }
}

/// A distinct prefix: a problem if it has no parent, else its parent and one more step.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    /// The first solution that begins so, and how many of its steps that takes.
    solution: &'a Solution,
    pub depth: usize,
    pub parent: Option<usize>,
    pub text: &'a str,
    pub rating: Rating,
}

/// Nodes are numbered in order of first appearance, so nothing depends on a hash's order.
#[derive(Default)]
pub(super) struct Tree<'a> {
    pub nodes: Vec<Node<'a>>,
    numbers: HashMap<(Option<usize>, &'a str), usize>,
}

impl<'a> Tree<'a> {
    pub fn new(solutions: &'a [Solution]) -> Self {
        let mut tree = Self::default();
        for solution in solutions {
            tree.insert(solution);
        }
        tree
    }

    /// Adds a solution and returns its prefixes' nodes, from the empty one to the whole.
    pub fn insert(&mut self, solution: &'a Solution) -> Vec<usize> {
        let mut path = vec![self.enter(None, &solution.problem, solution)];
        for (step, text) in solution.steps.iter().enumerate() {
            let number = self.enter(Some(path[step]), text, solution);
            let node = &mut self.nodes[number];
            node.rating = node.rating.and(Rating::of(solution, step));
            path.push(number);
        }
        path
    }

    fn enter(&mut self, parent: Option<usize>, text: &'a str, solution: &'a Solution) -> usize {
        *self.numbers.entry((parent, text)).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
            self.nodes.push(Node { solution, depth, parent, text, rating: Rating::Unlabelled });
            self.nodes.len() - 1
        })
    }

    /// Each node's children, in order of first appearance.
    pub fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.nodes.len()];
        for (number, node) in self.nodes.iter().enumerate() {
            node.parent.into_iter().for_each(|parent| children[parent].push(number));
        }
        children
    }
}

/// Two single steps after the first `steps` of a solution. Unlike a [`Pair`], it copies no text.
#[derive(Clone, Copy)]
pub struct StepPair<'a> {
    /// A solution that begins with the prefix.
    pub solution: &'a Solution,
    /// The prefix's length.
    pub steps: usize,
    /// The good step.
    pub chosen: &'a str,
    /// The bad step.
    pub rejected: &'a str,
}

impl<'a> Node<'a> {
    /// This node's step against another, after the same prefix.
    pub fn against(&self, rejected: &'a str) -> StepPair<'a> {
        StepPair { solution: self.solution, steps: self.depth - 1, chosen: self.text, rejected }
    }
}

impl From<StepPair<'_>> for Pair {
    fn from(StepPair { solution, steps, chosen, rejected }: StepPair) -> Self {
        let pair = Self::new(&solution.problem, vec![chosen.into()], vec![rejected.into()]);
        Self { prefix: solution.steps[..steps].into(), ..pair }
    }
}
