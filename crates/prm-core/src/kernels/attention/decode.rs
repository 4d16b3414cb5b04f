//! Attention for a lone new token. Gathering its keys would cost more than using them in place.

use itertools::izip;
use pulp::{Arch, Simd, WithSimd};

use super::Attention;
use crate::kernels::math::{padded, softmax};

impl Attention<'_> {
    /// Adds the token's output to `out`, which is its row and holds zeros.
    pub(super) fn attend_alone(self, token: usize, out: &mut [f32], scores: &mut Vec<f32>) {
        let seen = std::iter::successors(Some(token), |&token| self.mask.parent(token));
        let mut rows = Vec::with_capacity(self.mask.depth(token) + 1);
        rows.extend(seen.take(self.window.unwrap_or(usize::MAX)).map(|it| self.mask.key_row(it)));
        rows.reverse();
        let first = self.mask.query_rows(&(token..token + 1)).start * out.len();
        let queries = &self.queries[first..][..out.len()];
        scores.clear();
        scores.resize(self.heads * padded(rows.len()), f32::NEG_INFINITY);
        Arch::new().dispatch(Task { attention: self, queries, rows: &rows, scores, out });
    }
}

struct Task<'a> {
    attention: Attention<'a>,
    queries: &'a [f32],
    /// The cache's rows that the token sees.
    rows: &'a [usize],
    /// `[heads, rows]`, padded.
    scores: &'a mut [f32],
    out: &'a mut [f32],
}

impl WithSimd for Task<'_> {
    type Output = ();

    /// Each row of the cache is read once and whole, for all the heads.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { attention, queries, rows, scores, out } = self;
        let (size, group) = (attention.head_size, attention.group());
        let (width, stride) = (attention.key_heads * size, padded(rows.len()));
        for (index, row) in rows.iter().enumerate() {
            for key_head in 0..attention.key_heads {
                let key = &attention.keys[row * width + key_head * size..][..size];
                for head in key_head * group..(key_head + 1) * group {
                    scores[head * stride + index] = dot(simd, &queries[head * size..][..size], key);
                }
            }
        }
        for scores in scores.chunks_exact_mut(stride) {
            softmax(scores, attention.scale());
        }
        for (index, row) in rows.iter().enumerate() {
            for key_head in 0..attention.key_heads {
                let value = &attention.values[row * width + key_head * size..][..size];
                for head in key_head * group..(key_head + 1) * group {
                    let sums = &mut out[head * size..][..size];
                    add_scaled(simd, sums, scores[head * stride + index], value);
                }
            }
        }
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (S::as_simd_f32s(a), S::as_simd_f32s(b));
    let mut sums = simd.splat_f32s(0.0);
    for (&a, &b) in izip!(a, b) {
        sums = simd.mul_add_e_f32s(a, b, sums);
    }
    izip!(a_rest, b_rest).fold(simd.reduce_sum_f32s(sums), |sum, (a, b)| sum + a * b)
}

#[inline(always)]
fn add_scaled<S: Simd>(simd: S, sums: &mut [f32], weight: f32, values: &[f32]) {
    let ((sums, sums_rest), (values, rest)) = (S::as_mut_simd_f32s(sums), S::as_simd_f32s(values));
    for (sum, &value) in izip!(sums, values) {
        *sum = simd.mul_add_e_f32s(simd.splat_f32s(weight), value, *sum);
    }
    izip!(sums_rest, rest).for_each(|(sum, value)| *sum += weight * value);
}
