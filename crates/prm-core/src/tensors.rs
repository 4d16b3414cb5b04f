//! Moving small lists between the host and the device, and drawing random ones.

use burn::prelude::{Backend, Int, Tensor, TensorData};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) fn indices<B: Backend>(values: &[usize], device: &B::Device) -> Tensor<B, 1, Int> {
    let values: Vec<i32> = values.iter().map(|&index| index as i32).collect();
    Tensor::from_data(values.as_slice(), device)
}

/// The rows of `tensor` at `rows`, in that order.
pub(crate) fn select_rows<B: Backend, const D: usize>(
    tensor: Tensor<B, D>,
    rows: &[usize],
) -> Tensor<B, D> {
    // On WGPU, a lone row comes out wrong.
    if let [row] = *rows {
        return tensor.narrow(0, row, 1);
    }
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
    let data = tensor.into_data();
    data.to_vec().unwrap_or_else(|_| data.iter().collect())
}

/// Normal values that depend on the seed and the name alone, not on the backend or on other draws.
pub(crate) fn normal(count: usize, deviation: f32, seed: u64, name: &str) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(xxh3_64_with_seed(name.as_bytes(), seed));
    (0..count).map(|_| deviation * rng.sample::<f32, _>(StandardNormal)).collect()
}
