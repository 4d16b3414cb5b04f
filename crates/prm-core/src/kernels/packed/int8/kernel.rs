//! The loops of the integer product, for any instruction set.

use super::{Int8Block, Line, QUADS, Quantized, SIDE, UNSIGNED};
use crate::kernels::packed::block::{Prefetcher, for_tiles};

/// The instructions that the product needs. A vector has a 32-bit lane for each of some outputs.
///
/// # Safety
/// Each method needs the instruction set, and `LANES` values behind each pointer.
pub trait Instructions {
    type Vector: Copy;
    const LANES: usize;

    /// The sums before the first quad.
    unsafe fn start(input: &Quantized) -> Self::Vector;
    unsafe fn splat(quad: u32) -> Self::Vector;
    unsafe fn load(weights: *const u32) -> Self::Vector;
    /// Adds each lane's dot product of four weights and four inputs.
    unsafe fn dot(sums: Self::Vector, weights: Self::Vector, inputs: Self::Vector) -> Self::Vector;
    /// `out += sums · (scales · scale)`, with one rounding for the last product and the sum.
    unsafe fn finish(sums: Self::Vector, scales: *const f32, scale: f32, out: *mut f32);
}

/// `Block::accumulate`, in tiles of at most `ROWS` rows by `V` vectors.
///
/// # Safety
/// The caller must be compiled for `I`, and the processor must have it.
#[inline(always)]
pub unsafe fn accumulate<I: Instructions, const ROWS: usize, const V: usize>(
    panel: &[Int8Block],
    inputs: &[Quantized],
    sums: &mut [Line],
) {
    let (rows, width) = (sums.len(), V * I::LANES);
    for (block, inputs) in panel.iter().zip(inputs.chunks_exact(rows)) {
        let mut prefetcher = Prefetcher::after(block, rows.div_ceil(ROWS) * SIDE / width);
        for output in (0..SIDE).step_by(width) {
            for_tiles!(rows, ROWS, |first, R| {
                prefetcher.advance();
                let (inputs, sums) = (&inputs[first..][..R], &mut sums[first..][..R]);
                // SAFETY: the tile's outputs lie inside the block.
                unsafe { tile::<I, R, V>(block, output, inputs, sums) };
            });
        }
    }
}

/// # Safety
/// As for [`accumulate`], and `V` vectors from `output` on must lie inside the block.
#[inline(always)]
unsafe fn tile<I: Instructions, const R: usize, const V: usize>(
    block: &Int8Block,
    output: usize,
    inputs: &[Quantized],
    sums: &mut [Line],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut held = [[I::splat(0); V]; R];
        for row in 0..R {
            held[row] = [I::start(&inputs[row]); V];
        }
        // Unrolled, integer sums are reordered until they no longer fit the registers.
        for quad in 0..std::hint::black_box(QUADS).min(QUADS) {
            let mut weights = [I::splat(0); V];
            for (v, weights) in weights.iter_mut().enumerate() {
                *weights = I::load(block.quads[quad].as_ptr().add(output + v * I::LANES));
            }
            for row in 0..R {
                let factors = I::splat(inputs[row].quads[quad]);
                for v in 0..V {
                    held[row][v] = I::dot(held[row][v], weights[v], factors);
                }
            }
        }
        for row in 0..R {
            for (v, &held) in held[row].iter().enumerate() {
                let at = output + v * I::LANES;
                let (scales, out) = (block.scales.as_ptr(), sums[row].0.as_mut_ptr());
                I::finish(held, scales.add(at), inputs[row].scale, out.add(at));
            }
        }
    }
}

/// For processors with none of the instruction sets.
pub fn portable(panel: &[Int8Block], inputs: &[Quantized], sums: &mut [Line]) {
    let signed = |quad: u32| quad.to_le_bytes().map(|byte| i32::from(byte.cast_signed()));
    for (block, inputs) in panel.iter().zip(inputs.chunks_exact(sums.len())) {
        for (input, Line(sums)) in inputs.iter().zip(&mut *sums) {
            let mut exact = [0; SIDE];
            for (weights, factors) in block.quads.iter().zip(input.quads.map(signed)) {
                for (exact, weights) in exact.iter_mut().zip(weights) {
                    let terms = signed(weights ^ UNSIGNED).into_iter().zip(factors);
                    *exact += terms.map(|(weight, factor)| weight * factor).sum::<i32>();
                }
            }
            for (sum, exact, scale) in itertools::izip!(sums, exact, block.scales) {
                *sum = (exact as f32).mul_add(scale * input.scale, *sum);
            }
        }
    }
}
