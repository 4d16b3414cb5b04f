//! Launching the passes over flat buffers of `f32`.

use std::ops::Range;

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;

use super::kernels::UNITS;
use super::kernels::flat::{self as kernel, SPAN, StepLaunch};
use super::tensor::{array, cube, cubes, dense, empty, len, owned};
use crate::kernels::adam::AdamStep;

pub fn add_at<R: CubeRuntime>(
    sum: CubeTensor<R>,
    start: usize,
    term: &CubeTensor<R>,
) -> CubeTensor<R> {
    let (sum, term, count) = (owned(sum), dense(term), len(term));
    let (client, cubes) = (&sum.client, cubes(&sum, count));
    kernel::add_at::launch(client, cubes, cube(), array(&term), array(&sum), start, count);
    sum
}

/// A view, so `range` must start where a buffer may.
pub fn part<R: CubeRuntime>(flat: CubeTensor<R>, range: Range<usize>) -> CubeTensor<R> {
    let [before, after] = [range.start, len(&flat) - range.end].map(|it| (it * 4) as u64);
    let CubeTensor { client, device, handle, dtype, .. } = flat;
    let handle = handle.offset_start(before).offset_end(after);
    CubeTensor::new_contiguous(client, device, [range.len()].into(), handle, dtype)
}

pub fn sums_of_squares<R: CubeRuntime>(values: &CubeTensor<R>) -> CubeTensor<R> {
    let (values, count) = (dense(values), len(values));
    let sums = empty(&values, [count.div_ceil(SPAN)], DType::F32);
    let (client, cubes) = (&sums.client, cubes(&sums, len(&sums) * UNITS));
    kernel::sums_of_squares::launch(client, cubes, cube(), array(&values), array(&sums), count);
    sums
}

pub fn adam_w<R: CubeRuntime>(
    [values, changed @ ..]: [CubeTensor<R>; 4],
    step: AdamStep,
) -> [CubeTensor<R>; 3] {
    let (changed, [rate, widen, kept]) = (changed.map(owned), step.factors());
    let AdamStep { betas, epsilon, gradient_scale, .. } = step;
    kernel::adam_w::launch(
        &values.client,
        cubes(&values, len(&values)),
        cube(),
        array(&dense(&values)),
        array(&changed[0]),
        array(&changed[1]),
        array(&changed[2]),
        len(&values),
        StepLaunch::new(betas.0, betas.1, epsilon, gradient_scale, rate, widen, kept),
    );
    changed
}
