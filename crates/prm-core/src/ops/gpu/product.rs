//! One description of a matrix product, which cuBLAS or CubeCL then runs.

use burn::tensor::{DType, TensorMetadata};
use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;

use super::tensor::{dense, empty, owned};

/// A matrix, or a batch of them, in one of the two layouts that BLAS has.
pub struct Operand<R: CubeRuntime> {
    pub tensor: CubeTensor<R>,
    /// Whether a column's values are next to one another, and not a row's.
    pub is_transposed: bool,
    /// From one row to the next, or one column if it is transposed.
    pub leading: usize,
}

impl<R: CubeRuntime> Operand<R> {
    fn of(tensor: &CubeTensor<R>) -> Self {
        let (last, shape, strides) = (tensor.rank() - 1, tensor.shape(), tensor.meta.strides());
        // The stride along a size of 1 means nothing.
        let leading = |outer: usize, inner: usize| {
            let leading = if shape[outer] == 1 { shape[inner] } else { strides[outer] };
            ((shape[inner] == 1 || strides[inner] == 1) && leading >= shape[inner])
                .then_some(leading)
        };
        let (is_transposed, leading) = match (leading(last - 1, last), leading(last, last - 1)) {
            (Some(leading), _) => (false, leading),
            (_, Some(leading)) => (true, leading),
            _ => return Self::of(&dense(tensor)),
        };
        Self { tensor: tensor.clone(), is_transposed, leading }
    }
}

/// `output = scale · left · right`, plus `output` itself if it `adds`. Sums are in `f32`.
pub struct Product<R: CubeRuntime> {
    pub left: Operand<R>,
    pub right: Operand<R>,
    pub scale: f32,
    /// Contiguous, and in the operands' type or in `f32`.
    pub output: CubeTensor<R>,
    pub adds: bool,
}

/// A runtime that can run products.
pub trait Executor: CubeRuntime {
    /// Queues the product after the kernels so far.
    fn multiply(product: Product<Self>);

    /// See `FusedOps::cuda_address`.
    fn cuda_address(_tensor: &CubeTensor<Self>) -> Option<u64> {
        None
    }
}

/// `onto + scale · left · right`, in `dtype`. Both are `[rows, columns]`, or both have a batch first.
pub fn product<R: Executor>(
    [left, right]: [&CubeTensor<R>; 2],
    scale: f32,
    dtype: DType,
    onto: Option<CubeTensor<R>>,
) -> CubeTensor<R> {
    let (mut shape, last) = (left.shape(), left.rank() - 1);
    shape[last] = right.shape()[last];
    let (adds, output) = (onto.is_some(), onto.map_or_else(|| empty(left, shape, dtype), owned));
    let (left, right) = (Operand::of(left), Operand::of(right));
    R::multiply(Product { left, right, scale, output: output.clone(), adds });
    output
}

/// A view with the last two dimensions swapped.
pub fn transposed<R: CubeRuntime>(tensor: &CubeTensor<R>) -> CubeTensor<R> {
    let (mut view, last) = (tensor.clone(), tensor.rank() - 1);
    view.meta.swap(last - 1, last);
    view
}
