//! The KV cache: one layer's keys and values for the tokens that have been run.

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

/// Keys and values, both `[tokens, key_heads · head_size]`.
#[derive(Clone, Debug, Default)]
pub struct KvCache<B: Backend>([Rows<B>; 2]);

impl<B: FusedOps> KvCache<B> {
    /// Adds rows of keys and of values, and gives all that it holds.
    pub fn append(&mut self, [keys, values]: [Tensor<B, 2>; 2]) -> [Tensor<B, 2>; 2] {
        [self.0[0].append(keys), self.0[1].append(values)]
    }

    /// Keeps these rows alone.
    pub fn keep(&mut self, rows: &[usize]) {
        self.0.iter_mut().for_each(|cache| cache.keep(rows));
    }
}
