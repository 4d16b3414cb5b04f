//! The forward pass. Softmax is taken as the keys go by, under the largest score so far.

use std::ops::Range;

use itertools::izip;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::block::{Block, add_weighted, exp2, lanes, products, unpack, width};
use super::{Attention, BLOCK, CHUNK};
use crate::kernels::Matrix;
use crate::kernels::tile::ROWS;

#[derive(Default)]
struct Workspace {
    panels: Vec<f32>,
    chunk: [Vec<f32>; 2],
    scores: Vec<f32>,
    sums: Vec<f32>,
    output: Vec<f32>,
}

impl Attention<'_> {
    /// The output, and for each query head the `log₂` of its softmax's total.
    pub fn forward(self) -> [Vec<f32>; 2] {
        let mut all =
            [self.queries.len(), self.queries.len() / self.head_size].map(|len| vec![0.0; len]);
        let [mut output, mut totals] = all.each_mut().map(Vec::as_mut_slice);
        let tasks = self.mask.blocks(BLOCK).into_iter().map(|block| {
            let heads = block.len() * self.heads;
            let output = output.split_off_mut(..heads * self.head_size).unwrap_or_default();
            (block, output, totals.split_off_mut(..heads).unwrap_or_default())
        });
        // Later blocks see more keys, so threads take the next one as they come free.
        let tasks = Vec::from_iter(tasks).into_iter().rev().par_bridge();
        tasks.for_each_init(Workspace::default, |space, (block, output, log_totals)| {
            if block.len() == 1 && self.mask.is_resumed() {
                return self.attend_alone(block.start, output, &mut space.scores);
            }
            Arch::new().dispatch(Task { attention: self, block, output, log_totals, space });
        });
        all
    }
}

struct Task<'a> {
    attention: Attention<'a>,
    block: Range<usize>,
    output: &'a mut [f32],
    log_totals: &'a mut [f32],
    space: &'a mut Workspace,
}

impl WithSimd for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for head in 0..self.attention.key_heads {
            self.attend(simd, head);
        }
    }
}

impl Task<'_> {
    #[inline(always)]
    fn attend<S: Simd>(&mut self, simd: S, head: usize) {
        let (attention, space) = (self.attention, &mut *self.space);
        let (size, group) = (attention.head_size, attention.group());
        let block = Block::new(attention, &self.block, head, width::<S>());
        let panels = block.query_panels::<S>(&mut space.panels).chunks_exact(size * width::<S>());
        let (zero, height) = ([simd.splat_f32s(0.0); 2], size.next_multiple_of(ROWS));
        let mut largest = vec![[simd.splat_f32s(f32::MIN); 2]; panels.len()];
        let mut totals = vec![zero; panels.len()];
        let sums = lanes::<S>(&mut space.sums, panels.len() * height);
        sums.fill(zero);

        for chunk in block.visible.chunks(CHUNK) {
            block.gather_chunk(chunk, &mut space.chunk);
            let [keys, values] = space.chunk.each_ref().map(|rows| Matrix::new(rows, size));
            for (index, (panel, sums)) in panels.clone().zip(sums.chunks_mut(height)).enumerate() {
                let seen = block.keys_before::<S>(index, chunk);
                if seen.is_empty() {
                    continue;
                }
                let scores = products(simd, (keys, seen.len()), panel, &mut space.scores);
                block.hide_unseen::<S>(scores, index, seen);

                let (before, mut top, mut total) = (largest[index], largest[index], zero);
                for scores in scores.iter() {
                    top = [simd.max_f32s(top[0], scores[0]), simd.max_f32s(top[1], scores[1])];
                }
                for scores in scores.iter_mut() {
                    for half in 0..2 {
                        scores[half] = exp2(simd, simd.sub_f32s(scores[half], top[half]));
                        total[half] = simd.add_f32s(total[half], scores[half]);
                    }
                }
                // What was summed under a smaller maximum shrinks to fit the new one.
                for half in 0..2 {
                    let shrink = exp2(simd, simd.sub_f32s(before[half], top[half]));
                    total[half] = simd.mul_add_e_f32s(totals[index][half], shrink, total[half]);
                    for sums in sums.iter_mut() {
                        sums[half] = simd.mul_f32s(sums[half], shrink);
                    }
                }
                (largest[index], totals[index]) = (top, total);
                add_weighted(simd, sums, values, scores);
            }
        }

        let [largest, totals]: [&[f32]; 2] = [&largest, &totals].map(|it| bytemuck::cast_slice(it));
        space.output.clear();
        unpack::<S>(
            sums,
            size,
            totals[..block.columns()].iter().map(|it| it.recip()),
            &mut space.output,
        );
        let heads =
            self.output.chunks_exact_mut(group * size).skip(head).step_by(attention.key_heads);
        heads
            .zip(space.output.chunks_exact(group * size))
            .for_each(|(to, from)| to.copy_from_slice(from));
        let heads = self.log_totals.chunks_exact_mut(group).skip(head).step_by(attention.key_heads);
        for (to, largest, total) in izip!(heads.flatten(), largest, totals) {
            *to = largest + total.log2();
        }
    }
}
