//! The keys and values of prefixes that have been run, shared by every branch that follows them.

use std::collections::HashMap;
use std::sync::Arc;

use burn::prelude::{Backend, Tensor};
use foldhash::fast::RandomState;
use itertools::Itertools;

use crate::ancestry::{Ancestry, Resumed};
use crate::nn::{Decoder, DecoderConfig, KeyValueStore};
use crate::tensors::{from_values, to_values};
use crate::{Forest, FusedOps};

/// With more tokens than this, a small model spends longer finding them than running them.
const MOST_TOKENS: usize = 1 << 17;

/// A token's parent's row, and its id.
type Edge = (Option<usize>, u32);

#[derive(Debug)]
struct Node {
    edge: Edge,
    /// The last pass that went through it, so never later than its parent's. 0 for a spare row.
    used: u64,
    /// The decoder's output, if it has been read here.
    vector: Option<Box<[f32]>>,
}

/// A tree of the tokens that one model has run. When it is full, it forgets the branches that have
/// gone unused the longest, but never those of the latest pass.
#[derive(Debug)]
pub struct PrefixCache<B: Backend> {
    /// One for each row of the stores.
    nodes: Vec<Node>,
    rows: HashMap<Edge, usize, RandomState>,
    stores: Vec<KeyValueStore<B>>,
    capacity: usize,
    /// The rows from which it is full: above the capacity if the latest pass alone nearly fills it.
    full_at: usize,
    passes: u64,
}

impl<B: FusedOps> PrefixCache<B> {
    pub(crate) fn new(config: &DecoderConfig, bytes: usize) -> Self {
        let (layer, layers) = (&config.layer, config.windows.len());
        let floats = 2 * layers * layer.key_heads * layer.head_size;
        // A store has up to a third more room than rows.
        let capacity = (bytes / (floats * size_of::<f32>()) / 4 * 3).min(MOST_TOKENS);
        Self {
            nodes: Vec::new(),
            rows: HashMap::default(),
            stores: vec![KeyValueStore::default(); layers],
            capacity,
            full_at: capacity,
            passes: 0,
        }
    }

    /// What the decoder gives for `forest`, running only what is new: `[reads, width]`.
    pub(crate) fn vectors(&mut self, decoder: &Decoder<B>, forest: &Forest) -> Tensor<B, 2> {
        if self.nodes.len() > self.full_at {
            self.forget();
        }
        self.passes += 1;
        let key_rows = self.run_missing(decoder, forest);
        let width = decoder.config.layer.width;
        let mut values = Vec::with_capacity(forest.reads.len() * width);
        for &token in &forest.reads {
            values.extend_from_slice(self.nodes[key_rows[token]].vector.as_deref().unwrap_or(&[]));
        }
        from_values(values, [forest.reads.len(), width], &decoder.device())
    }

    /// Runs the tokens that are unknown, or read for the first time, and gives each token's row.
    fn run_missing(&mut self, decoder: &Decoder<B>, forest: &Forest) -> Vec<usize> {
        let mut is_read = vec![false; forest.tokens()];
        forest.reads.iter().for_each(|&token| is_read[token] = true);

        let mut key_rows: Vec<usize> = Vec::with_capacity(forest.tokens());
        let (mut queries, mut reads) = (Vec::new(), Vec::new());
        for (token, &id) in forest.ids.iter().enumerate() {
            let edge = (forest.ancestry.parent(token).map(|parent| key_rows[parent]), id);
            let row = *self.rows.entry(edge).or_insert(self.nodes.len());
            // A known token that runs again writes a spare row, and keeps its own.
            if self.nodes.get(row).is_none_or(|node| is_read[token] && node.vector.is_none()) {
                reads.extend(is_read[token].then_some(queries.len()));
                queries.push(token);
                self.nodes.push(Node { edge, used: 0, vector: None });
            }
            self.nodes[row].used = self.passes;
            key_rows.push(row);
        }
        if queries.is_empty() {
            return key_rows;
        }

        // The decoder must give something, even if it runs only to fill the stores.
        reads.extend(reads.is_empty().then_some(0));

        let read_rows = reads.iter().map(|&query| key_rows[queries[query]]).collect_vec();
        let ids = queries.iter().map(|&token| forest.ids[token]).collect();
        let resumed = Resumed { queries, key_rows: key_rows.clone() };
        let ancestry = Arc::new(Ancestry::clone(&forest.ancestry).resumed(resumed));
        let output = decoder.forward(&Forest { ids, ancestry, reads }, &mut self.stores);
        let vectors = to_values(output);
        for (row, vector) in read_rows.into_iter().zip(vectors.chunks(decoder.config.layer.width)) {
            self.nodes[row].vector = Some(vector.into());
        }
        key_rows
    }

    /// Keeps the latest passes that fit in half the capacity, and at least one.
    fn forget(&mut self) {
        let mut passes = self.nodes.iter().map(|node| node.used).collect_vec();
        let (_, &mut too_old, _) =
            passes.select_nth_unstable_by(self.capacity / 2, |a, b| b.cmp(a));
        let too_old = too_old.min(self.passes - 1);

        let (mut moved, mut kept) = (vec![0; self.nodes.len()], Vec::new());
        self.rows.clear();
        for (row, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            if node.used > too_old {
                moved[row] = kept.len();
                node.edge.0 = node.edge.0.map(|parent| moved[parent]);
                self.rows.insert(node.edge, kept.len());
                self.nodes.push(node);
                kept.push(row);
            }
        }
        self.stores.iter_mut().for_each(|store| store.keep(&kept));
        self.full_at = self.capacity.max(kept.len() + kept.len() / 2);
    }
}

#[cfg(test)]
mod tests {
    use burn::backend::Flex;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, seeded, sequence, sequences};
    use crate::{RandomBackbone, Sequence};

    /// Its first layer has a sliding window, and a token takes 128 bytes.
    fn decoder() -> Decoder<Flex> {
        let backbone =
            RandomBackbone { width: 16, key_heads: Some(2), init: 0.3, ..Default::default() };
        let mut config = backbone.config_file(3).decoder().unwrap();
        config.windows[0] = Some(5);
        backbone.decoder(config, 0, &Default::default()).unwrap()
    }

    #[test]
    fn only_new_tokens_run() {
        let decoder = decoder();
        let mut cache = PrefixCache::new(&decoder.config, 1 << 20);
        let mut run = |ids: &[u32]| {
            cache.vectors(&decoder, &Forest::new(&[&sequence(ids)]));
            cache.nodes.len()
        };
        assert_eq!([run(&[0, 1, 2]), run(&[0, 1, 2, 2]), run(&[0, 1, 1]), run(&[0])], [3, 4, 5, 5]);
    }

    proptest! {
        #![proptest_config(seeded(24))]

        /// Sequences grow, shrink and are read at other tokens, in a cache that may overflow.
        #[test]
        fn cached_vectors_equal_those_from_scratch(sequences in sequences(), rows in 0..400usize) {
            let decoder = decoder();
            let mut cache = PrefixCache::new(&decoder.config, rows * 128);
            let mut largest = 0;
            for (pass, length) in [1, 2, 3, 20, 21, 22, 9, 200, 60, 61].into_iter().enumerate() {
                let cut = |whole: &Sequence| {
                    let ids = whole.ids()[..length.min(whole.ids().len())].to_vec();
                    Sequence { reads: vec![pass % ids.len(), ids.len() * 9 / 10], ids }
                };
                let some = sequences.iter().skip(pass % 2 % sequences.len()).map(cut).collect_vec();
                let forest = Forest::new(&some.iter().collect_vec());
                let expected = to_values(decoder.forward(&forest, &mut []));
                assert_close(&to_values(cache.vectors(&decoder, &forest)), &expected, 1e-4);
                largest = largest.max(forest.tokens());
                prop_assert!(cache.nodes.len() <= rows + 3 * largest);
            }
        }
    }
}
