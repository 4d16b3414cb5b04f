//! From a weight as a tensor to one that is packed for the CPU's kernels, and back.

use burn::prelude::{Backend, Tensor, TensorData};
use burn::tensor::DType;
use half::{bf16, f16};

use crate::kernels::packed::{Packed, Storage};
use crate::kernels::{Matrix, Widen};

pub fn pack<B: Backend>(weight: Tensor<B, 2>, int8: bool) -> Packed {
    pack_data(&weight.into_data(), int8)
}

/// This is not generic, so that the kernels are compiled in this crate.
fn pack_data(data: &TensorData, int8: bool) -> Packed {
    fn typed<T: Widen + bytemuck::Pod>(data: &TensorData, storage: Storage) -> Packed {
        Packed::new(Matrix::<T>::new(bytemuck::cast_slice(data.as_bytes()), data.shape[1]), storage)
    }
    let or = |own| if int8 { Storage::Int8 } else { own };
    match data.dtype {
        DType::BF16 => typed::<bf16>(data, or(Storage::Bf16)),
        DType::F16 => typed::<f16>(data, or(Storage::F16)),
        _ => typed::<f32>(data, or(Storage::F32)),
    }
}

/// A float weight comes back as it was, and a quantised one in `f32`.
pub fn unpack<B: Backend>(weight: &Packed) -> Tensor<B, 2> {
    let data = unpack_data(weight);
    let dtype = data.dtype;
    // Only the CPU packs, and there is just one.
    Tensor::from_data(data, (&B::Device::default(), dtype))
}

fn unpack_data(weight: &Packed) -> TensorData {
    fn narrowed<T: Widen>(values: Vec<f32>) -> Vec<T> {
        values.into_iter().map(T::narrow).collect()
    }
    let (values, shape) = (weight.unpack(), weight.shape());
    match weight.storage() {
        Storage::Bf16 => TensorData::new(narrowed::<bf16>(values), shape),
        Storage::F16 => TensorData::new(narrowed::<f16>(values), shape),
        Storage::F32 | Storage::Int8 => TensorData::new(values, shape),
    }
}
