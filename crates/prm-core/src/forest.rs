//! A batch as a prefix tree: sequences that begin alike share their first tokens.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use crate::ancestry::Ancestry;
use crate::{FusedOps, Sequence};

/// Sequences merged into prefix trees, packed depth first with no padding.
///
/// A token attends to its ancestors and its position is its depth, so a model gives the results
/// of the separate sequences while it runs each shared prefix once.
#[derive(Clone, Debug)]
pub struct Forest {
    pub(crate) ids: Vec<u32>,
    pub(crate) ancestry: Arc<Ancestry>,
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
        Self { ids, ancestry: Arc::new(Ancestry::new(parents)), reads: reads.concat() }
    }

    /// The tokens that the model runs.
    pub fn tokens(&self) -> usize {
        self.ids.len()
    }

    /// On a GPU, pads the forest to one of eight sizes in each octave, so that buffers and tuned
    /// kernels are used again. A resumed forest stays as it is, since its tokens go into a store.
    pub(crate) fn bucketed<B: FusedOps>(&self) -> Cow<'_, Self> {
        if !B::BUCKETS_SHAPES || self.ancestry.is_resumed() {
            return Cow::Borrowed(self);
        }
        let mut ids = self.ids.clone();
        ids.resize(bucket(ids.len()), 0);
        let ancestry = Arc::new(self.ancestry.padded(ids.len()));
        Cow::Owned(Self { ids, ancestry, reads: self.reads.clone() })
    }

    /// Deals examples to so many workers, each problem's tree whole, and evenly by tokens.
    pub fn deal(examples: &[&[Sequence]], workers: usize) -> Vec<Vec<usize>> {
        let problem = |&index: &usize| {
            examples[index].first().and_then(|it| it.ids().get(..=*it.reads().first()?))
        };
        let trees = (0..examples.len()).into_group_map_by(problem).into_values().map(|tree| {
            let sequences = tree.iter().flat_map(|&index| examples[index]).collect_vec();
            (Reverse(Self::new(&sequences).tokens()), tree)
        });
        let mut hands = vec![(0, Vec::new()); workers];
        for (Reverse(tokens), tree) in trees.sorted() {
            if let Some((load, hand)) = hands.iter_mut().min_by_key(|(load, _)| *load) {
                *load += tokens;
                hand.extend(tree);
            }
        }
        hands.into_iter().map(|(_, hand)| hand).collect()
    }

    /// Deals examples into batches whose forests hold at most `budget` tokens, and returns each
    /// batch's indices.
    ///
    /// An example's sequences stay together, so one that is over the budget gets a batch to itself.
    /// A tree over the budget is split, and its trunk repeated.
    pub fn pack(examples: &[&[Sequence]], budget: usize) -> Vec<Vec<usize>> {
        let order = (0..examples.len())
            .sorted_by_key(|&index| examples[index].first().map(Sequence::ids))
            .collect_vec();
        let alone = order.iter().map(|&index| added_tokens(&[], examples[index])).collect_vec();
        let added = (0..order.len())
            .map(|i| {
                added_tokens(
                    i.checked_sub(1).map_or(&[], |i| examples[order[i]]),
                    examples[order[i]],
                )
            })
            .collect_vec();

        let mut batches = Vec::new();
        let mut start = 0;
        while start < order.len() {
            let batch = next_batch(start, &alone, &added, budget);
            start = batch.end;
            batches.push(order[batch].to_vec());
        }
        batches
    }
}

fn bucket(tokens: usize) -> usize {
    tokens.next_multiple_of((tokens.next_power_of_two() / 16).max(16))
}

/// Fills a batch from `start`. Once it is half full, it ends where the least must be repeated.
fn next_batch(start: usize, alone: &[usize], added: &[usize], budget: usize) -> Range<usize> {
    let mut tokens = alone[start];
    let mut best = (usize::MAX, start + 1);
    for next in start + 1..alone.len() {
        let repeated = alone[next] - added[next];
        let full = tokens + added[next] > budget;
        if (full || 2 * tokens >= budget) && repeated <= best.0 {
            best = (repeated, next);
        }
        if full {
            return start..best.1;
        }
        tokens += added[next];
    }
    start..alone.len()
}

/// The tokens that `example` adds to a forest of `present`.
fn added_tokens(present: &[Sequence], example: &[Sequence]) -> usize {
    let added = example.iter().enumerate().map(|(index, sequence)| {
        let others = present.iter().chain(&example[..index]);
        let shared = others.map(|other| shared_prefix(other.ids(), sequence.ids())).max();
        sequence.ids().len() - shared.unwrap_or(0)
    });
    added.sum()
}

fn shared_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, sequence, sequences};

    #[test]
    fn shared_prefixes_are_stored_once() {
        let [a, b, c] = [&[7, 1, 2][..], &[9], &[7, 1, 3, 4]].map(sequence);
        let forest = Forest::new(&[&a, &b, &c]);
        assert_eq!(forest.ids, [7, 1, 2, 3, 4, 9]);
        assert_eq!(
            (0..6).map(|token| forest.ancestry.end(token)).collect_vec(),
            [5, 5, 3, 5, 5, 6]
        );
        assert_eq!(forest.reads, [0, 1, 2, 5, 0, 1, 3, 4]);
    }

    #[test]
    fn a_tree_over_the_budget_repeats_its_trunk() {
        let examples = [[1, 2, 3, 4], [1, 2, 5, 6], [1, 2, 7, 8]].map(|ids| [sequence(&ids)]);
        let examples = examples.each_ref().map(|example| &example[..]);
        assert_eq!(Forest::pack(&examples, 8), [vec![0, 1, 2]]);
        assert_eq!(Forest::pack(&examples, 7), [vec![0, 1], vec![2]]);
    }

    #[test]
    fn buckets_are_few_and_waste_little() {
        assert_eq!((1025..=2048).map(bucket).dedup().count(), 8);
        assert_eq!([1, 17, 1024, 1025].map(bucket), [16, 32, 1024, 1152]);
    }

    /// The trees have 5, 4 and 2 tokens.
    #[test]
    fn whole_trees_are_dealt_largest_first_to_whoever_has_least() {
        let examples =
            [&[1, 2, 3][..], &[7, 7], &[4, 4, 4, 4], &[1, 5, 6]].map(|it| [sequence(it)]);
        let examples = examples.each_ref().map(|example| &example[..]);
        assert_eq!(Forest::deal(&examples, 2), [vec![0, 3], vec![2, 1]]);
        assert_eq!(Forest::deal(&examples[..1], 2), [vec![0], vec![]]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_token_sees_exactly_its_own_prefix(sequences in sequences()) {
            let forest = Forest::new(&sequences.iter().collect_vec());
            let prefixes = sequences.iter().flat_map(|s| s.reads().iter().map(|&end| &s.ids()[..=end]));
            for (&token, prefix) in forest.reads.iter().zip_eq(prefixes) {
                let seen = (0..forest.tokens()).filter(|&key| forest.ancestry.sees(token, key, None));
                prop_assert_eq!(seen.map(|key| forest.ids[key]).collect_vec(), prefix);
                prop_assert_eq!(forest.ancestry.depth(token), prefix.len() - 1);
            }
        }

        #[test]
        fn batches_hold_each_example_once_and_keep_to_the_budget(
            sequences in sequences(),
            budget in 1..150usize,
        ) {
            let examples = sequences.chunks(2).collect_vec();
            let batches = Forest::pack(&examples, budget);
            prop_assert!(batches.concat().into_iter().sorted().eq(0..examples.len()));
            for batch in batches {
                let forest = Forest::new(&batch.iter().flat_map(|&index| examples[index]).collect_vec());
                prop_assert!(batch.len() == 1 || forest.tokens() <= budget);
            }
        }
    }
}
