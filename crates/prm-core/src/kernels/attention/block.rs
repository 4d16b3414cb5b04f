//! What the forward and backward passes share: one block's queries, for one key head.

use std::f32::consts::{LN_2, LOG2_E};
use std::ops::Range;

use itertools::izip;
use pulp::Simd;

use super::Attention;
use crate::kernels::Matrix;
use crate::kernels::tile::{ROWS, aligned, pack, sweep};

/// One value for each query of a panel.
pub type Lanes<S> = [<S as Simd>::f32s; 2];

/// The queries in a panel.
#[inline(always)]
pub fn width<S: Simd>() -> usize {
    2 * S::F32_LANES
}

/// Each query head of each token is a column.
pub struct Block<'a> {
    attention: Attention<'a>,
    head: usize,
    /// Where its tokens are among those that run.
    rows: Range<usize>,
    /// Each column's token and its depth. The last fills the last panel.
    tokens: Vec<u32>,
    depths: Vec<u32>,
    pub visible: Vec<usize>,
}

impl<'a> Block<'a> {
    pub fn new(attention: Attention<'a>, block: &Range<usize>, head: usize, width: usize) -> Self {
        let (mask, group) = (attention.mask, attention.group());
        let columns = 0..(block.len() * group).next_multiple_of(width);
        let tokens = columns.map(|column| (block.start + column / group).min(block.end - 1));
        Self {
            attention,
            head,
            rows: mask.query_rows(block),
            depths: tokens.clone().map(|token| mask.depth(token) as u32).collect(),
            tokens: tokens.map(|token| token as u32).collect(),
            visible: mask.visible_from(block.clone()),
        }
    }

    /// Without those that fill the last panel.
    pub fn columns(&self) -> usize {
        self.rows.len() * self.attention.group()
    }

    /// `size` floats for each column, from a tensor that has so many for each query head.
    pub fn by_column(&self, source: &[f32], size: usize) -> Vec<f32> {
        let mut out = Vec::new();
        self.gather(&mut out, source, self.rows.clone(), size * self.attention.group());
        out
    }

    /// The keys and values of some of the visible tokens.
    pub fn gather_chunk(&self, chunk: &[usize], out: &mut [Vec<f32>; 2]) {
        let Attention { keys, values, mask, head_size, .. } = self.attention;
        for (out, source) in out.iter_mut().zip([keys, values]) {
            self.gather(out, source, chunk.iter().map(|&key| mask.key_row(key)), head_size);
        }
    }

    fn gather(
        &self,
        out: &mut Vec<f32>,
        source: &[f32],
        rows: impl Iterator<Item = usize>,
        width: usize,
    ) {
        out.clear();
        for row in rows {
            out.extend_from_slice(
                &source[(row * self.attention.key_heads + self.head) * width..][..width],
            );
        }
    }

    /// The queries in panels, scaled so that scores are powers of two.
    #[inline(always)]
    pub fn query_panels<'b, S: Simd>(&self, buffer: &'b mut Vec<f32>) -> &'b [f32] {
        let (size, scale) = (self.attention.head_size, self.attention.scale() * LOG2_E);
        let mut queries = self.by_column(self.attention.queries, size);
        for value in &mut queries {
            *value *= scale;
        }
        pack(Matrix::new(&queries, size).transposed(), width::<S>(), buffer)
    }

    /// The keys of a chunk up to the panel's last query, which sees none after itself.
    #[inline(always)]
    pub fn keys_before<'c, S: Simd>(&self, panel: usize, chunk: &'c [usize]) -> &'c [usize] {
        let last = self.tokens[(panel + 1) * width::<S>() - 1] as usize;
        &chunk[..chunk.partition_point(|&key| key <= last)]
    }

    /// Sets the scores of the keys that a query does not see to minus infinity.
    #[inline(always)]
    pub fn hide_unseen<S: Simd>(&self, scores: &mut [Lanes<S>], panel: usize, keys: &[usize]) {
        let Attention { mask, window, .. } = self.attention;
        let columns = panel * width::<S>()..(panel + 1) * width::<S>();
        let (tokens, depths) = (&self.tokens[columns.clone()], &self.depths[columns]);
        let (first, last) = (tokens[0], tokens[tokens.len() - 1]);
        for (scores, &key) in scores.iter_mut().zip(keys) {
            let (start, end) = (key as u32, mask.end(key) as u32);
            if start <= first && last < end && window.is_none() {
                continue;
            }
            let reach = u32::try_from(mask.reach(key, window)).unwrap_or(u32::MAX);
            let scores: &mut [f32] = bytemuck::cast_slice_mut(scores);
            for (score, &token, &depth) in izip!(scores, tokens, depths) {
                let seen = (start <= token) & (token < end) & (depth < reach);
                *score = if seen { *score } else { f32::NEG_INFINITY };
            }
        }
    }
}

/// Room for so many rows of lanes, with whatever they held.
#[inline(always)]
pub fn lanes<S: Simd>(buffer: &mut Vec<f32>, rows: usize) -> &mut [Lanes<S>] {
    bytemuck::cast_slice_mut(aligned(buffer, rows * width::<S>()))
}

/// The first `count` rows of `rows`, each times each column of a panel.
#[inline(always)]
pub fn products<'b, S: Simd>(
    simd: S,
    (rows, count): (Matrix, usize),
    panel: &[f32],
    buffer: &'b mut Vec<f32>,
) -> &'b mut [Lanes<S>] {
    let out = lanes::<S>(buffer, count.next_multiple_of(ROWS));
    for (index, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let rows = rows.block(index * ROWS..count.min((index + 1) * ROWS), 0..rows.columns);
        *out = sweep(simd, [[simd.splat_f32s(0.0); 2]; ROWS], rows, panel);
    }
    &mut out[..count]
}

/// Adds the first rows of `rows`, weighted for each query. `sums` has a row for each of their
/// columns, and more up to a whole tile.
#[inline(always)]
pub fn add_weighted<S: Simd>(simd: S, sums: &mut [Lanes<S>], rows: Matrix, weights: &[Lanes<S>]) {
    for (index, sums) in sums.as_chunks_mut().0.iter_mut().enumerate() {
        let columns = index * ROWS..rows.columns.min((index + 1) * ROWS);
        let left = rows.block(0..weights.len(), columns).transposed();
        *sums = sweep(simd, *sums, left, bytemuck::cast_slice(weights));
    }
}

/// From panels of `add_weighted`'s sums to a row for each column, times that column's factor.
#[inline(always)]
pub fn unpack<S: Simd>(
    sums: &[Lanes<S>],
    size: usize,
    factors: impl Iterator<Item = f32>,
    out: &mut Vec<f32>,
) {
    let (sums, width): (&[f32], _) = (bytemuck::cast_slice(sums), width::<S>());
    for (column, factor) in factors.enumerate() {
        let start = column / width * size.next_multiple_of(ROWS) * width + column % width;
        out.extend((0..size).map(|row| sums[start + row * width] * factor));
    }
}

/// `2ˣ` for `x` up to 0. It is exactly 0 below -86, which keeps slow subnormal numbers out.
#[inline(always)]
pub fn exp2<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Adding this leaves the nearest integer, with the exponent's bias, in the low bits.
    let round = simd.splat_f32s(12_582_912.0 + 127.0);
    let shifted = simd.add_f32s(x, round);
    let rest = simd.sub_f32s(x, simd.sub_f32s(shifted, round));
    let mut series = simd.splat_f32s(0.0);
    for coefficient in TAYLOR {
        series = simd.mul_add_e_f32s(series, rest, simd.splat_f32s(coefficient));
    }
    let bits = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(shifted), simd.splat_u32s(23));
    let value = simd.mul_f32s(series, simd.transmute_f32s_u32s(bits));
    simd.select_f32s(simd.less_than_f32s(x, simd.splat_f32s(-86.0)), simd.splat_f32s(0.0), value)
}

/// `(ln 2)ⁿ / n!`, from n = 7 down.
const TAYLOR: [f32; 8] = {
    let (mut terms, mut n) = ([1.0; 8], 1);
    while n < 8 {
        terms[7 - n] = terms[8 - n] * LN_2 / n as f32;
        n += 1;
    }
    terms
};
