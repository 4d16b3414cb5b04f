//! Launching the attention kernels on a device's own tensors.

use burn::tensor::{DType, Shape, TensorMetadata};
use burn_cubecl::CubeRuntime;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::{ArrayArg, CubeCount, CubeDim};

use super::kernel::{self, Heads, TILE, TreeLaunch};
use crate::ops::AttentionPattern;

/// The largest head whose tiles fit in the 32 KB of shared memory that every GPU has.
pub const LARGEST_HEAD: usize = 224;

/// From queries, keys and values to the output and its log totals.
pub fn forward<R: CubeRuntime>(
    operands: [CubeTensor<R>; 3],
    pattern: &AttentionPattern,
) -> [CubeTensor<R>; 2] {
    let [queries, keys, values] = operands.map(into_contiguous);
    let heads = heads(&queries, &keys, pattern);
    let (output, log_totals) = (like(&queries), per_head(&queries, heads));
    kernel::forward::launch(
        &queries.client,
        cubes(&queries, heads.queries),
        units(),
        array(&queries),
        array(&keys),
        array(&values),
        array(&output),
        array(&log_totals),
        tree(pattern, &queries),
        heads,
        queries.dtype.into(),
    );
    [output, log_totals]
}

/// From what `forward` took and gave, and the output's gradient, to the gradients of what it took.
/// The pass must not be a resumed one.
pub fn backward<R: CubeRuntime>(
    operands: [CubeTensor<R>; 6],
    pattern: &AttentionPattern,
) -> [CubeTensor<R>; 3] {
    let [queries, keys, values, output, log_totals, grad] = operands.map(into_contiguous);
    let heads = heads(&queries, &keys, pattern);
    let (gradients, means) = ([&queries, &keys, &values].map(like), per_head(&queries, heads));
    kernel::query_gradient::launch(
        &queries.client,
        cubes(&queries, heads.queries),
        units(),
        array(&queries),
        array(&keys),
        array(&values),
        array(&output),
        array(&log_totals),
        array(&grad),
        array(&gradients[0]),
        array(&means),
        tree(pattern, &queries),
        heads,
        queries.dtype.into(),
    );
    kernel::key_gradients::launch(
        &queries.client,
        cubes(&keys, heads.keys),
        units(),
        array(&queries),
        array(&keys),
        array(&values),
        array(&log_totals),
        array(&means),
        array(&grad),
        array(&gradients[1]),
        array(&gradients[2]),
        tree(pattern, &queries),
        heads,
        queries.dtype.into(),
    );
    gradients
}

fn heads<R: CubeRuntime>(
    queries: &CubeTensor<R>,
    keys: &CubeTensor<R>,
    &AttentionPattern { head_size: size, .. }: &AttentionPattern,
) -> Heads {
    let [queries, keys] = [queries, keys].map(|rows| rows.shape()[1] / size);
    let share = size.div_ceil(TILE);
    Heads { queries, keys, size, share, stride: share * TILE + 1 }
}

fn tree<R: CubeRuntime>(pattern: &AttentionPattern, beside: &CubeTensor<R>) -> TreeLaunch<R> {
    let AttentionPattern { mask, head_size, window } = pattern;
    let upload = |values: &[usize], padding: usize| {
        let mut values: Vec<u32> = values.iter().map(|&value| value as u32).collect();
        values.resize(values.len().next_multiple_of(TILE), padding as u32);
        let (client, device) = (beside.client.clone(), beside.device.clone());
        let handle = client.create_from_slice(bytemuck::cast_slice(&values));
        let shape = Shape::new([values.len()]);
        CubeTensor::new_contiguous(client, device, shape, handle, DType::U32).into_array_arg()
    };
    let by_token = |value: &dyn Fn(usize) -> usize| Vec::from_iter((0..mask.len()).map(value));
    let (tokens, ends) = (Vec::from_iter(mask.queries()), by_token(&|it| mask.end(it)));
    let tile_ends = Vec::from_iter(ends.chunks(TILE).flat_map(|tile| tile.iter().copied().max()));
    TreeLaunch::new(
        upload(&tokens, tokens[tokens.len() - 1]),
        upload(&ends, 0),
        upload(&by_token(&|token| mask.depth(token)), 0),
        upload(&by_token(&|token| mask.key_row(token)), 0),
        upload(&tile_ends, 0),
        tokens.len() as u32,
        window.unwrap_or(usize::MAX).min(mask.len()) as u32,
        (*head_size as f32).sqrt().recip(),
    )
}

fn cubes<R: CubeRuntime>(rows: &CubeTensor<R>, heads: usize) -> CubeCount {
    CubeCount::Static(rows.shape()[0].div_ceil(TILE) as u32, heads as u32, 1)
}

fn units() -> CubeDim {
    CubeDim::new_2d(TILE as u32, TILE as u32)
}

fn array<R: CubeRuntime>(tensor: &CubeTensor<R>) -> ArrayArg<R> {
    tensor.clone().into_array_arg()
}

fn like<R: CubeRuntime>(it: &CubeTensor<R>) -> CubeTensor<R> {
    empty_device_contiguous_dtype(it.client.clone(), it.device.clone(), it.shape(), it.dtype)
}

/// One `f32` for each head of each query.
fn per_head<R: CubeRuntime>(queries: &CubeTensor<R>, heads: Heads) -> CubeTensor<R> {
    let (client, device) = (queries.client.clone(), queries.device.clone());
    let shape = Shape::new([queries.shape()[0], heads.queries]);
    empty_device_contiguous_dtype(client, device, shape, DType::F32)
}
