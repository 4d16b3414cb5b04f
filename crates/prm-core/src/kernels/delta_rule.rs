//! Gated DeltaNet's forward pass, a token at a time.

use itertools::izip;
use rayon::prelude::*;

use super::math::{exp, sigmoid, vectorised};
use super::rows::{fill_rows, row};

/// `padded` has as many rows as `taps` before those of the output.
pub fn causal_convolution(padded: &[f32], taps: &[f32], channels: usize) -> Vec<f32> {
    fill_rows(
        (padded.len() - taps.len()) / channels,
        channels,
        #[inline(always)]
        |token, out| {
            for (tap, weights) in taps.chunks_exact(channels).enumerate() {
                for (out, x, weight) in
                    izip!(&mut *out, row(padded, token + tap + 1, channels), weights)
                {
                    *out += x * weight;
                }
            }
            for out in out {
                *out *= sigmoid(*out);
            }
        },
    )
}

/// Takes the queries, keys, values, log decays and rates, and updates `memory`, whose shape is given.
pub fn recur(
    [queries, keys, values, log_decays, rates]: [&[f32]; 5],
    memory: &mut [f32],
    [heads, key_size, value_size]: [usize; 3],
) -> Vec<f32> {
    let tokens = rates.len() / heads;
    let key_heads = keys.len() / tokens / key_size;
    let by_head = memory.par_chunks_mut(key_size * value_size).enumerate().map(|(head, memory)| {
        let (mut outputs, mut update) = (vec![0.0; tokens * value_size], vec![0.0; value_size]);
        vectorised(
            #[inline(always)]
            || {
                for (token, out) in outputs.chunks_exact_mut(value_size).enumerate() {
                    let (at, shared) =
                        (token * heads + head, token * key_heads + head / (heads / key_heads));
                    let (query, key) =
                        (row(queries, shared, key_size), row(keys, shared, key_size));
                    let decay = exp(log_decays[at]);
                    update.fill(0.0);
                    for (stored, key) in memory.chunks_exact(value_size).zip(key) {
                        for (recalled, stored) in update.iter_mut().zip(stored) {
                            *recalled += key * stored;
                        }
                    }
                    for (update, value) in update.iter_mut().zip(row(values, at, value_size)) {
                        *update = rates[at] * (value - decay * *update);
                    }
                    for (stored, key, query) in
                        izip!(memory.chunks_exact_mut(value_size), key, query)
                    {
                        for (stored, update, out) in izip!(stored, &update, &mut *out) {
                            *stored = decay * *stored + key * update;
                            *out += query * *stored;
                        }
                    }
                }
            },
        );
        outputs
    });
    let by_head: Vec<_> = by_head.collect();
    fill_rows(tokens * heads, value_size, |at, out| {
        out.copy_from_slice(row(&by_head[at % heads], at / heads, value_size));
    })
}
