//! Attention for a lone new token. Gathering its keys would cost more than using them in place.

use super::Attention;
use crate::kernels::math::{dot, padded, softmax, vectorised};

impl Attention<'_> {
    /// Adds the token's output to `out`, which is its row and holds zeros.
    pub(super) fn attend_alone(self, token: usize, out: &mut [f32], scores: &mut Vec<f32>) {
        let Self { mask, heads, key_heads, head_size: size, .. } = self;
        let seen = std::iter::successors(Some(token), |&token| mask.parent(token));
        let mut starts = Vec::with_capacity(mask.depth(token) + 1);
        starts.extend(
            (seen.take(self.window.unwrap_or(usize::MAX)))
                .map(|token| mask.key_row(token) * key_heads * size),
        );
        let queries = &self.queries[mask.query_rows(&(token..token + 1)).start * out.len()..];
        scores.resize(padded(starts.len()), 0.0);

        vectorised(
            #[inline(always)]
            || {
                for (head, out) in out.chunks_exact_mut(size).enumerate() {
                    let query = &queries[head * size..][..size];
                    let offset = head / (heads / key_heads) * size;
                    scores.fill(f32::NEG_INFINITY);
                    for (score, start) in scores.iter_mut().zip(&starts) {
                        *score = dot(query, &self.keys[start + offset..][..size]);
                    }
                    softmax(scores, self.scale());
                    for (weight, start) in scores.iter().zip(&starts) {
                        for (sum, value) in out.iter_mut().zip(&self.values[start + offset..]) {
                            *sum += weight * value;
                        }
                    }
                }
            },
        );
    }
}
