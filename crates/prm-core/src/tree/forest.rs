//! A batch as a prefix tree: sequences that begin alike share their first tokens.

use std::sync::Arc;

use itertools::Itertools;

use crate::Sequence;
use crate::tree::TreeMask;

/// Sequences merged into prefix trees, packed depth first with no padding.
///
/// A token attends to its ancestors and its position is its depth, so a model gives the results
/// of the separate sequences while it runs each shared prefix once.
#[derive(Clone, Debug)]
pub struct Forest {
    pub(crate) ids: Vec<u32>,
    pub(crate) mask: Arc<TreeMask>,
    /// The tokens that are read: each sequence's, in the order that the sequences were given.
    pub(crate) reads: Vec<usize>,
}

impl Forest {
    /// Merges the sequences, of which there must be at least one.
    pub fn new(sequences: &[&Sequence]) -> Self {
        let (mut ids, mut parents) = (Vec::new(), Vec::new());
        let mut reads = vec![Vec::new(); sequences.len()];
        // In sorted order, a sequence shares the most with the one just before it.
        let mut previous: &[u32] = &[];
        let mut path: Vec<usize> = Vec::new();
        for (index, sequence) in sequences.iter().enumerate().sorted_by_key(|(_, s)| s.ids()) {
            path.truncate(shared_prefix(previous, sequence.ids()));
            for &id in &sequence.ids()[path.len()..] {
                parents.push(path.last().copied());
                path.push(ids.len());
                ids.push(id);
            }
            reads[index] = sequence.reads().iter().map(|&position| path[position]).collect();
            previous = sequence.ids();
        }
        Self { ids, mask: Arc::new(TreeMask::new(parents)), reads: reads.concat() }
    }

    /// The tokens that the model runs.
    pub fn tokens(&self) -> usize {
        self.ids.len()
    }
}

pub(crate) fn shared_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, sequence, sequences};

    #[test]
    pub(crate) fn shared_prefixes_are_stored_once() {
        let [a, b, c] = [&[7, 1, 2][..], &[9], &[7, 1, 3, 4]].map(sequence);
        let forest = Forest::new(&[&a, &b, &c]);
        assert_eq!(forest.ids, [7, 1, 2, 3, 4, 9]);
        assert_eq!((0..6).map(|token| forest.mask.end(token)).collect_vec(), [5, 5, 3, 5, 5, 6]);
        assert_eq!(forest.reads, [0, 1, 2, 5, 0, 1, 3, 4]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_token_sees_exactly_its_own_prefix(sequences in sequences()) {
            let forest = Forest::new(&sequences.iter().collect_vec());
            let prefixes = sequences.iter().flat_map(|s| s.reads().iter().map(|&end| &s.ids()[..=end]));
            for (&token, prefix) in forest.reads.iter().zip_eq(prefixes) {
                let seen = (0..forest.tokens()).filter(|&key| forest.mask.sees(token, key, None));
                prop_assert_eq!(seen.map(|key| forest.ids[key]).collect_vec(), prefix);
                prop_assert_eq!(forest.mask.depth(token), prefix.len() - 1);
            }
        }
    }
}
