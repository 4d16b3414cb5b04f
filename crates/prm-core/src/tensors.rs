//! Moving small lists between the host and the device, and drawing random ones.

use burn::prelude::{Backend, Int, Tensor, TensorData};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fault;

/// A GPU stages each read in pinned memory, and keeps a page of up to 32 times its size for good.
const LARGEST_READ: usize = 16 << 20;

pub(crate) fn indices<B: Backend>(values: &[usize], device: &B::Device) -> Tensor<B, 1, Int> {
    let values: Vec<i32> = values.iter().map(|&index| index as i32).collect();
    Tensor::from_data(values.as_slice(), device)
}

/// The rows of `tensor` at `rows`, in that order.
pub(crate) fn select_rows<B: Backend, const D: usize>(
    tensor: Tensor<B, D>,
    rows: &[usize],
) -> Tensor<B, D> {
    let rows = indices(rows, &tensor.device());
    tensor.select(0, rows)
}

/// A tensor of `values`, row by row.
pub fn from_values<B: Backend, const D: usize>(
    values: Vec<f32>,
    shape: [usize; D],
    device: &B::Device,
) -> Tensor<B, D> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// The values of `tensor`, row by row. This waits for the device.
pub fn to_values<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> Vec<f32> {
    let data = to_host(tensor);
    data.to_vec().unwrap_or_else(|_| data.iter().collect())
}

/// Every read of a device goes through here, so that nothing computed after a failure is used.
pub(crate) fn to_host<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> TensorData {
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    let bytes = shape.num_elements() * dtype.size();
    if bytes > LARGEST_READ && shape[0] > 1 {
        let mut all = Vec::with_capacity(bytes);
        for piece in tensor.chunk(bytes.div_ceil(LARGEST_READ).min(shape[0]), 0) {
            all.extend_from_slice(to_host(piece).as_bytes());
        }
        return TensorData::from_bytes_vec(all, shape, dtype);
    }
    let data = tensor.try_into_data().map_err(fault::record);
    fault::check();
    data.expect("a failed read has just been recorded")
}

/// Normal values that depend on the seed and the name alone, not on the backend or on other draws.
pub(crate) fn normal(count: usize, deviation: f32, seed: u64, name: &str) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(xxh3_64_with_seed(name.as_bytes(), seed));
    (0..count).map(|_| deviation * rng.sample::<f32, _>(StandardNormal)).collect()
}
