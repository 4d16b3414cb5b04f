//! The KV cache: one layer's keys and values for the tokens that have been run.

use burn::prelude::{Backend, Tensor};

use crate::FusedOps;
use crate::tensors::select_rows;

#[derive(Clone, Debug, Default)]
pub struct KvCache<B: Backend> {
    /// Both `[room, key_heads · head_size]`, of which the first `rows` are in use.
    tensors: Option<[Tensor<B, 2>; 2]>,
    rows: usize,
}

impl<B: FusedOps> KvCache<B> {
    /// Adds rows of keys and of values, and gives all that it holds.
    pub fn append(&mut self, fresh: [Tensor<B, 2>; 2]) -> [Tensor<B, 2>; 2] {
        let (start, [count, width]) = (self.rows, fresh[0].dims());
        self.rows += count;
        let extend = |mut cache: Tensor<B, 2>, rows: Tensor<B, 2>| {
            if cache.dims()[0] < self.rows {
                let shape = [self.rows + self.rows / 3, width];
                let roomier = Tensor::zeros(shape, (&rows.device(), rows.dtype()));
                cache = B::write_rows(roomier, 0, cache);
            }
            B::write_rows(cache, start, rows)
        };
        let all = match (self.tensors.take(), fresh) {
            (Some([keys, values]), [new_keys, new_values]) => {
                [extend(keys, new_keys), extend(values, new_values)]
            }
            (None, fresh) => fresh,
        };
        self.tensors.insert(all).clone()
    }

    /// Keeps these rows alone, of which there must be some.
    pub fn keep(&mut self, rows: &[usize]) {
        self.tensors = self.tensors.take().map(|all| all.map(|cache| select_rows(cache, rows)));
        self.rows = rows.len();
    }
}
