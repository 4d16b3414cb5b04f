//! The backward pass, which computes the probabilities again rather than keep them.
//!
//! With `∂score = scale · p · (∂y · v − ∂y · y)`, the gradients are `∂q = Σ ∂score · k`,
//! `∂k = Σ ∂score · q` and `∂v = Σ p · ∂y`.

use std::ops::Range;

use itertools::{iproduct, izip};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::block::{Block, Lanes, add_weighted, exp2, lanes, products, unpack, width};
use super::{Attention, BLOCK, CHUNK};
use crate::kernels::Matrix;
use crate::kernels::math::dot;
use crate::kernels::matmul::product_into;
use crate::kernels::tile::{ROWS, pack};

/// The blocks are cut into this many runs, each with its own key gradients.
const RUNS: usize = 8;

#[derive(Default)]
struct Workspace {
    /// Of the queries, and of the output's gradients.
    panels: [Vec<f32>; 2],
    chunk: [Vec<f32>; 2],
    /// `∂score` and `p`, for one panel and then for all: `[keys, columns]`.
    of_panel: [Vec<f32>; 2],
    of_block: [Vec<f32>; 2],
    sums: Vec<f32>,
    product: Vec<f32>,
}

/// One run's gradients for one key head.
struct Part {
    queries: Vec<f32>,
    /// The tokens that `keys_and_values` have rows for: ancestors by depth, then the run's own.
    visible: Vec<usize>,
    keys_and_values: [Vec<f32>; 2],
}

impl Attention<'_> {
    /// The gradients of the queries, keys and values, from what `forward` gave and the output's
    /// gradient. The pass must not be a resumed one.
    pub fn backward(self, given: [&[f32]; 3]) -> [Vec<f32>; 3] {
        let blocks = self.mask.blocks(BLOCK);
        let runs = blocks.chunks(blocks.len().div_ceil(RUNS));
        let tasks: Vec<_> = iproduct!(runs, 0..self.key_heads).collect();
        let parts: Vec<_> = (tasks.par_iter().with_max_len(1))
            .map_init(Workspace::default, |space, &(run, head)| {
                Arch::new().dispatch(Task { attention: self, given, run, head, space })
            })
            .collect();

        let mut all = [self.queries, self.keys, self.values].map(|it| vec![0.0; it.len()]);
        for ((run, head), part) in tasks.into_iter().zip(parts) {
            let slot = |token: usize| token * self.key_heads + head;
            let stack = self.group() * self.head_size;
            add_rows(&mut all[0], (run[0].start..).map(slot), &part.queries, stack);
            for (all, own) in all[1..].iter_mut().zip(&part.keys_and_values) {
                add_rows(all, part.visible.iter().copied().map(slot), own, self.head_size);
            }
        }
        all
    }
}

struct Task<'a> {
    attention: Attention<'a>,
    given: [&'a [f32]; 3],
    run: &'a [Range<usize>],
    head: usize,
    space: &'a mut Workspace,
}

impl WithSimd for Task<'_> {
    type Output = Part;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> Part {
        let tokens = self.run[0].start..self.run[self.run.len() - 1].end;
        let visible = self.attention.mask.visible_from(tokens);
        let zeros = vec![0.0; visible.len() * self.attention.head_size];
        let mut part =
            Part { queries: Vec::new(), visible, keys_and_values: [zeros.clone(), zeros] };
        for block in self.run {
            self.add_block(
                simd,
                &Block::new(self.attention, block, self.head, width::<S>()),
                &mut part,
            );
        }
        part
    }
}

impl Task<'_> {
    #[inline(always)]
    fn add_block<S: Simd>(&mut self, simd: S, block: &Block, part: &mut Part) {
        let Self { attention, given: [output, log_totals, grad], .. } = *self;
        let Workspace { panels, chunk: gathered, of_panel, of_block, sums, product } = self.space;
        let (size, width, columns) = (attention.head_size, width::<S>(), block.columns());
        let (count, height) = (columns.div_ceil(width), size.next_multiple_of(ROWS));
        let [queries, output, grad] =
            [attention.queries, output, grad].map(|it| block.by_column(it, size));
        let (mut log_totals, mut means) =
            (block.by_column(log_totals, 1), vec![0.0; count * width]);
        log_totals.resize(count * width, 0.0);
        for (mean, grad, output) in izip!(&mut means, grad.chunks(size), output.chunks(size)) {
            *mean = dot(grad, output);
        }
        let [log_totals, means]: [&[Lanes<S>]; 2] =
            [&log_totals, &means].map(|it| bytemuck::cast_slice(it));

        let ([query_panels, grad_panels], [of_scores, weights]) = (panels, of_panel);
        let query_panels = block.query_panels::<S>(query_panels);
        let grad_panels = pack(Matrix::new(&grad, size).transposed(), width, grad_panels);
        let (zero, scale) = ([simd.splat_f32s(0.0); 2], simd.splat_f32s(attention.scale()));
        let sums = lanes::<S>(sums, count * height);
        sums.fill(zero);

        for chunk in block.visible.chunks(CHUNK) {
            block.gather_chunk(chunk, gathered);
            let [keys, values] = gathered.each_ref().map(|rows| Matrix::new(rows, size));
            let mut of_block = of_block.each_mut().map(|it| lanes::<S>(it, chunk.len() * count));
            for (index, sums) in sums.chunks_mut(height).enumerate() {
                let (seen, start) = (block.keys_before::<S>(index, chunk), index * size * width);
                let weights = products(simd, (keys, seen.len()), &query_panels[start..], weights);
                let of_scores =
                    products(simd, (values, seen.len()), &grad_panels[start..], of_scores);
                block.hide_unseen::<S>(weights, index, seen);
                for (p, grad) in weights.iter_mut().zip(of_scores.iter_mut()) {
                    for half in 0..2 {
                        p[half] = exp2(simd, simd.sub_f32s(p[half], log_totals[index][half]));
                        let excess = simd.sub_f32s(grad[half], means[index][half]);
                        grad[half] = simd.mul_f32s(simd.mul_f32s(scale, p[half]), excess);
                    }
                }
                add_weighted(simd, sums, keys, of_scores);
                for (all, own) in of_block.iter_mut().zip([of_scores, weights]) {
                    for key in 0..chunk.len() {
                        all[key * count + index] = own.get(key).copied().unwrap_or(zero);
                    }
                }
            }
            let slots = chunk.iter().map(|key| part.visible.partition_point(|other| other < key));
            for (sums, left, right) in izip!(&mut part.keys_and_values, of_block, [&queries, &grad])
            {
                let left = Matrix::new(bytemuck::cast_slice(left), count * width);
                product_into(
                    product,
                    left.block(0..chunk.len(), 0..columns),
                    Matrix::new(right, size),
                );
                add_rows(sums, slots.clone(), product, size);
            }
        }
        unpack::<S>(sums, size, std::iter::repeat_n(1.0, columns), &mut part.queries);
    }
}

/// Adds each of `rows` to the row of `out` that `slots` names.
#[inline(always)]
fn add_rows(out: &mut [f32], slots: impl Iterator<Item = usize>, rows: &[f32], width: usize) {
    for (row, slot) in rows.chunks_exact(width).zip(slots) {
        for (sum, value) in out[slot * width..][..width].iter_mut().zip(row) {
            *sum += value;
        }
    }
}
