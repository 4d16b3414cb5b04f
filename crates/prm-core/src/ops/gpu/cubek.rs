//! Products on WGPU, by CubeCL's own kernels.

use burn::backend::wgpu::WgpuRuntime;
use burn::tensor::{DType, TensorMetadata};
use burn_cubecl::CubeRuntime;
use burn_cubecl::kernel::matmul::matmul;
use burn_cubecl::tensor::CubeTensor;

use super::kernels::flat;
use super::product::{Executor, Operand, Product};
use super::tensor::{array, cube, cubes, empty, len};
use crate::fault;

impl Executor for WgpuRuntime {
    // Inline, so that this crate, which debug builds optimise, does not compile the kernels.
    #[inline]
    fn multiply(Product { left, right, scale, output, adds }: Product<Self>) {
        let is_plain = scale == 1.0 && !adds;
        let product =
            if is_plain { output.clone() } else { empty(&output, output.shape(), DType::F32) };
        let (into, strategy) = (Some(product.clone()), Default::default());
        _ = matmul(strided(left), strided(right), into, strategy, product.dtype)
            .map_err(fault::record);
        if !is_plain {
            flat::blend::launch(
                &output.client,
                cubes(&output, len(&output)),
                cube(),
                array(&product),
                array(&output),
                len(&output),
                scale,
                adds,
                output.dtype.into(),
            );
        }
    }
}

/// With the strides that its layout implies, along sizes of 1 too.
fn strided<R: CubeRuntime>(operand: Operand<R>) -> CubeTensor<R> {
    let Operand { mut tensor, is_transposed, leading } = operand;
    let last = tensor.rank() - 1;
    let strides = tensor.meta.strides_mut();
    (strides[last - 1], strides[last]) = if is_transposed { (1, leading) } else { (leading, 1) };
    tensor
}
