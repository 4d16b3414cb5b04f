//! The KV cache: one layer's keys and values for the tokens that have been run.

use std::collections::HashMap;

use burn::prelude::{Backend, Tensor};

use crate::FusedOps;
use crate::tensors::select_rows;

/// A matrix that rows are added to, in place.
#[derive(Clone, Debug, Default)]
pub struct Rows<B: Backend> {
    /// `[room, width]`, of which the first `len` rows are in use.
    tensor: Option<Tensor<B, 2>>,
    pub len: usize,
}

impl<B: FusedOps> Rows<B> {
    /// Adds rows, and gives all that it holds.
    pub fn append(&mut self, fresh: Tensor<B, 2>) -> Tensor<B, 2> {
        let (start, [count, width]) = (self.len, fresh.dims());
        self.len += count;
        let all = match self.tensor.take() {
            None => fresh,
            Some(held) if held.dims()[0] >= self.len => B::write_rows(held, start, fresh),
            Some(held) => {
                let shape = [self.len + self.len / 3, width];
                let roomier = Tensor::zeros(shape, (&fresh.device(), fresh.dtype()));
                B::write_rows(B::write_rows(roomier, 0, held), start, fresh)
            }
        };
        self.tensor.insert(all).clone()
    }

    /// `None` if there are no rows to give.
    pub fn select(&self, rows: &[usize]) -> Option<Tensor<B, 2>> {
        self.tensor.clone().filter(|_| !rows.is_empty()).map(|all| select_rows(all, rows))
    }

    /// Keeps these rows alone.
    pub fn keep(&mut self, rows: &[usize]) {
        *self = Self { tensor: self.select(rows), len: rows.len() };
    }
}

/// All that a recurrent layer keeps of the tokens so far.
#[derive(Clone, Debug)]
pub struct RecurrentState<B: Backend> {
    /// The convolution's latest inputs: `[kernel, channels]`.
    pub recent: Tensor<B, 2>,
    /// `[value_heads, key_size, value_size]`
    pub memory: Tensor<B, 3>,
}

#[derive(Clone, Debug, Default)]
pub struct KvCache<B: Backend> {
    /// Both `[tokens, key_heads · head_size]`.
    keys_and_values: [Rows<B>; 2],
    /// What a recurrent layer has in their place, for a few rows only.
    pub states: HashMap<usize, RecurrentState<B>>,
}

impl<B: FusedOps> KvCache<B> {
    /// Adds rows of keys and of values, and gives all that it holds.
    pub fn append(&mut self, [keys, values]: [Tensor<B, 2>; 2]) -> [Tensor<B, 2>; 2] {
        [self.keys_and_values[0].append(keys), self.keys_and_values[1].append(values)]
    }

    /// Keeps these rows alone.
    pub fn keep(&mut self, rows: &[usize]) {
        self.keys_and_values.iter_mut().for_each(|cache| cache.keep(rows));
        let moved =
            rows.iter().enumerate().filter_map(|(new, old)| Some((new, self.states.remove(old)?)));
        self.states = moved.collect();
    }
}
