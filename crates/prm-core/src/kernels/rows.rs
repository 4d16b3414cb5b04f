//! Building an output row by row, on all threads and with the widest vectors at hand.

use std::mem::MaybeUninit;

use rayon::prelude::*;

use super::math::vectorised;

/// The floats that one task writes: enough to pay for a task, few enough to stay in cache.
pub const TASK: usize = 16 * 1024;

/// Calls `fill(row, out)` for each row, with `out` zeroed. Mark `fill` `#[inline(always)]` to have
/// it vectorised.
///
/// Each task zeroes its own rows just before use, which spares one thread a pass over the whole.
pub fn fill_rows(rows: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Vec<f32> {
    let rows_per_task = TASK.div_ceil(width);
    let mut out = Vec::with_capacity(rows * width);
    let tasks = out.spare_capacity_mut()[..rows * width].par_chunks_mut(rows_per_task * width);
    tasks.enumerate().for_each(|(task, chunk)| {
        chunk.fill(MaybeUninit::new(0.0));
        // SAFETY: every element has just been written.
        let chunk = unsafe { chunk.assume_init_mut() };
        vectorised(
            #[inline(always)]
            || {
                for (row, out) in chunk.chunks_exact_mut(width).enumerate() {
                    fill(task * rows_per_task + row, out);
                }
            },
        );
    });
    // SAFETY: the tasks cover all `rows * width` elements.
    unsafe { out.set_len(rows * width) };
    out
}

#[inline(always)]
pub fn row(matrix: &[f32], index: usize, width: usize) -> &[f32] {
    &matrix[index * width..][..width]
}
