//! A forest cut into runs of tokens with no fork, as a recurrent layer takes them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use itertools::Itertools;

use super::TreeMask;

/// Tokens of which each is the parent of the next.
#[derive(Debug, PartialEq)]
pub struct Chain {
    /// Where they are among the tokens that run.
    pub rows: Range<usize>,
    /// The token before the first.
    pub parent: Option<usize>,
    pub last: usize,
    /// Whether no later chain starts from `parent`.
    pub is_last_child: bool,
    /// Whether it ends at one of the rows that were asked for.
    pub is_wanted: bool,
}

impl TreeMask {
    /// The tokens that run, cut at every fork and after each of these rows. A parent that runs is
    /// the last token of an earlier chain.
    pub(crate) fn chains_ending_at(&self, rows: &[usize]) -> Vec<Chain> {
        let (tokens, wanted) = (self.queries().collect_vec(), HashSet::<_>::from_iter(rows));
        let last_children: HashMap<_, _> = tokens.iter().map(|&it| (self.parent(it), it)).collect();
        let mut chains: Vec<Chain> = Vec::new();
        for (row, &last) in tokens.iter().enumerate() {
            let (parent, is_wanted) = (self.parent(last), wanted.contains(&row));
            let is_last_child = last_children[&parent] == last;
            match chains.last_mut() {
                Some(open) if Some(open.last) == parent && is_last_child && !open.is_wanted => {
                    (open.rows.end, open.last, open.is_wanted) = (row + 1, last, is_wanted);
                }
                _ => chains.push(Chain {
                    rows: row..row + 1,
                    parent,
                    last,
                    is_last_child,
                    is_wanted,
                }),
            }
        }
        chains
    }
}
