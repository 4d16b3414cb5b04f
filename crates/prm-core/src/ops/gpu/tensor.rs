//! Making device tensors, and handing them to kernels.

use burn::tensor::{DType, Shape, TensorMetadata};
use burn_cubecl::CubeRuntime;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::{ArrayArg, CubeCount, CubeDim};

use super::kernels::UNITS;

pub fn dims<R: CubeRuntime, const D: usize>(tensor: &CubeTensor<R>) -> [usize; D] {
    tensor.shape().dims()
}

pub fn len<R: CubeRuntime>(tensor: &CubeTensor<R>) -> usize {
    tensor.meta.num_elements()
}

/// A contiguous tensor on the device of `beside`, with any values.
pub fn empty<R: CubeRuntime>(
    beside: &CubeTensor<R>,
    shape: impl Into<Shape>,
    dtype: DType,
) -> CubeTensor<R> {
    empty_device_contiguous_dtype(beside.client.clone(), beside.device.clone(), shape.into(), dtype)
}

pub fn like<R: CubeRuntime>(tensor: &CubeTensor<R>) -> CubeTensor<R> {
    empty(tensor, tensor.shape(), tensor.dtype)
}

pub fn upload<R: CubeRuntime, T: bytemuck::Pod>(
    beside: &CubeTensor<R>,
    values: &[T],
    dtype: DType,
) -> CubeTensor<R> {
    let handle = beside.client.create_from_slice(bytemuck::cast_slice(values));
    let (client, device) = (beside.client.clone(), beside.device.clone());
    CubeTensor::new_contiguous(client, device, [values.len()].into(), handle, dtype)
}

/// With no gaps between its rows, which Burn may leave.
pub fn dense<R: CubeRuntime>(tensor: &CubeTensor<R>) -> CubeTensor<R> {
    into_contiguous(tensor.clone())
}

/// Contiguous and unshared, so that a kernel may write to it.
pub fn owned<R: CubeRuntime>(tensor: CubeTensor<R>) -> CubeTensor<R> {
    if tensor.can_mut() || !tensor.is_contiguous() {
        return into_contiguous(tensor);
    }
    let CubeTensor { client, device, dtype, .. } = tensor.clone();
    let copy = cubecl::std::tensor::into_contiguous(&client, tensor.binding(), dtype.into());
    CubeTensor::new(client, copy.handle, *copy.metadata, device, dtype)
}

/// All of a tensor's memory, gaps included.
pub fn array<R: CubeRuntime>(tensor: &CubeTensor<R>) -> ArrayArg<R> {
    let CubeTensor { client, device, handle, dtype, .. } = tensor.clone();
    let shape = [handle.size_in_used() as usize / dtype.size()].into();
    CubeTensor::new_contiguous(client, device, shape, handle, dtype).into_array_arg()
}

/// The most of a tensor's values that one instruction can load, if they must divide all of `sizes`.
pub fn vector_size<R: CubeRuntime>(tensor: &CubeTensor<R>, sizes: &[usize]) -> usize {
    let possible = tensor.client.io_optimized_vector_sizes(tensor.dtype.size());
    possible.filter(|&it| sizes.iter().all(|size| size.is_multiple_of(it))).max().unwrap_or(1)
}

pub fn cube() -> CubeDim {
    CubeDim::new_1d(UNITS as u32)
}

/// Enough cubes for so many units.
pub fn cubes<R: CubeRuntime>(beside: &CubeTensor<R>, units: usize) -> CubeCount {
    cubecl::calculate_cube_count_elemwise(&beside.client, units, cube())
}
