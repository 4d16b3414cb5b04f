//! Gated DeltaNet's operations in plain Burn, which GPUs and every backward pass use.

use burn::prelude::{Backend, Tensor};
use burn::tensor::activation::silu;
use itertools::{Itertools, iproduct};

use crate::tensors::{from_values, select_rows};

/// The tokens whose updates are solved for together.
const CHUNK: usize = 64;

/// A chain of tokens, each a row. With its key `k`, value `v`, decay `α` and rate `β`, a token turns
/// a head's memory `S` into `αS + k · β(v − αSᵀk)ᵀ`, and then reads `Sᵀq`.
#[derive(Clone, Debug)]
pub struct DeltaRule<B: Backend> {
    /// `[tokens, key_heads · key_size]`. Neighbouring value heads share a query and a key.
    pub(crate) queries: Tensor<B, 2>,
    pub(crate) keys: Tensor<B, 2>,
    /// `[tokens, value_heads · value_size]`
    pub(crate) values: Tensor<B, 2>,
    /// `log α` and `β`, both `[tokens, value_heads]`.
    pub(crate) log_decays: Tensor<B, 2>,
    pub(crate) rates: Tensor<B, 2>,
}

pub fn causal_convolution<B: Backend>(padded: Tensor<B, 2>, taps: Tensor<B, 2>) -> Tensor<B, 2> {
    let (rows, kernel) = (padded.dims()[0], taps.dims()[0]);
    let term =
        |tap| padded.clone().narrow(0, tap + 1, rows - kernel) * taps.clone().narrow(0, tap, 1);
    silu((1..kernel).fold(term(0), |sum, tap| sum + term(tap)))
}

pub fn in_chunks<B: Backend>(
    DeltaRule { queries, keys, values, log_decays, rates }: DeltaRule<B>,
    mut memory: Tensor<B, 3>,
) -> (Tensor<B, 2>, Tensor<B, 3>) {
    let ([heads, key_size, value_size], tokens) = (memory.dims(), keys.dims()[0]);
    let by_head = |(rows, size): (Tensor<B, 2>, usize)| {
        let own = rows.dims()[1] / size;
        let shared = (0..heads).map(|head| head / (heads / own)).collect_vec();
        select_rows(rows.reshape([tokens, own, size]).swap_dims(0, 1), &shared)
    };
    let all =
        [(queries, key_size), (keys, key_size), (values, value_size), (log_decays, 1), (rates, 1)]
            .map(by_head);
    let outputs = (0..tokens).step_by(CHUNK).map(|start| {
        let own = all.each_ref().map(|it| it.clone().narrow(1, start, CHUNK.min(tokens - start)));
        chunk(own, &mut memory)
    });
    let outputs = Tensor::cat(outputs.collect(), 1);
    (outputs.swap_dims(0, 1).reshape([tokens, heads * value_size]), memory)
}

/// Each operand is `[heads, tokens, size]`. A token's update depends on those before it, which makes
/// a triangular system.
fn chunk<B: Backend>(
    [queries, keys, values, log_decays, rates]: [Tensor<B, 3>; 5],
    memory: &mut Tensor<B, 3>,
) -> Tensor<B, 3> {
    let ([heads, n, _], device) = (keys.dims(), keys.device());
    let mask = |is_set: &dyn Fn(usize, usize) -> bool| {
        let ones = iproduct!(0..heads, 0..n, 0..n).map(|(_, to, from)| f32::from(is_set(to, from)));
        from_values::<B, 3>(ones.collect(), [heads, n, n], &device)
    };
    let so_far = mask(&|to, from| from <= to);
    // Sums over each span, since a difference of two long sums would lose digits.
    let between = so_far.clone().matmul(log_decays.clone() * mask(&|to, from| from < to));
    let (since_start, between) = (so_far.clone().matmul(log_decays).exp(), between.exp() * so_far);

    let keys_across = keys.clone().swap_dims(1, 2);
    let overlaps = keys.clone().matmul(keys_across.clone()) * between.clone() * rates.clone();
    // The inverse of `I + overlaps`, for diagonal blocks of twice the size each time.
    let mut inverse = mask(&|to, from| from == to);
    for size in (0..).map(|power| 1 << power).take_while(|&size| size < n) {
        let joining =
            overlaps.clone() * mask(&|to, from| to / size % 2 == 1 && from / size + 1 == to / size);
        inverse = inverse.clone() - inverse.clone().matmul(joining).matmul(inverse);
    }
    let recalled = |by: Tensor<B, 3>| by.matmul(memory.clone()) * since_start.clone();
    let updates = inverse.matmul((values - recalled(keys)) * rates);
    let fresh =
        (queries.clone().matmul(keys_across.clone()) * between.clone()).matmul(updates.clone());
    let outputs = recalled(queries) + fresh;

    let [kept, until_end] = [since_start, between].map(|it| it.narrow(1, n - 1, 1));
    *memory = memory.clone() * kept + (keys_across * until_end).matmul(updates);
    outputs
}
