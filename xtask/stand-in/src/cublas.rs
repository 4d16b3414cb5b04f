//! cuBLAS's one product that prm uses, as plain loops, with the checks that its manual lists.

use half::{bf16, f16};

use crate::driver::{pass, trivial};
use crate::state::{Fence, Status, has_values, state};

const INVALID_VALUE: Status = 7;
const NOT_SUPPORTED: Status = 15;
/// `cudaDataType`s.
const F32: i32 = 0;
const F16: i32 = 2;
const COMPUTE_32F: i32 = 68;

trivial! {
    cublasCreate_v2 -> usize = 1;
    cublasSetStream_v2;
}

/// A batch of matrices, stored by columns.
struct Matrix {
    address: usize,
    dtype: i32,
    leading: usize,
    batch_stride: usize,
    is_transposed: bool,
}

impl Matrix {
    fn at(&self, batch: usize, row: usize, column: usize) -> usize {
        let (row, column) = if self.is_transposed { (column, row) } else { (row, column) };
        let size = if self.dtype == F32 { 4 } else { 2 };
        self.address + size * (batch * self.batch_stride + column * self.leading + row)
    }

    fn fits(&self, batches: usize, rows: usize, columns: usize) -> bool {
        let end = self.at(batches - 1, rows - 1, columns - 1) + 2;
        self.leading >= if self.is_transposed { columns } else { rows }
            && state().holds(self.address, end - self.address)
    }

    unsafe fn read(&self, at: usize) -> f32 {
        unsafe {
            match self.dtype {
                F32 => *(at as *const f32),
                F16 => (*(at as *const f16)).into(),
                _ => (*(at as *const bf16)).into(),
            }
        }
    }

    unsafe fn write(&self, at: usize, value: f32) {
        unsafe {
            match self.dtype {
                F32 => *(at as *mut f32) = value,
                F16 => *(at as *mut f16) = f16::from_f32(value),
                _ => *(at as *mut bf16) = bf16::from_f32(value),
            }
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cublasGemmStridedBatchedEx(
    _handle: usize,
    transpose_a: i32,
    transpose_b: i32,
    m: u32,
    n: u32,
    k: u32,
    &alpha: &f32,
    a: usize,
    a_type: i32,
    lda: u32,
    stride_a: usize,
    b: usize,
    b_type: i32,
    ldb: u32,
    stride_b: usize,
    &beta: &f32,
    c: usize,
    c_type: i32,
    ldc: u32,
    stride_c: usize,
    batches: u32,
    compute_type: i32,
) -> Status {
    let matrix = |address, dtype, leading: u32, batch_stride, transpose: i32| {
        let (leading, is_transposed) = (leading as usize, transpose == 1);
        Matrix { address, dtype, leading, batch_stride, is_transposed }
    };
    let (a, b) = (
        matrix(a, a_type, lda, stride_a, transpose_a),
        matrix(b, b_type, ldb, stride_b, transpose_b),
    );
    let (c, [batches, m, n, k]) =
        (matrix(c, c_type, ldc, stride_c, 0), [batches, m, n, k].map(|it| it as usize));
    if a_type != b_type || ![a_type, F32].contains(&c_type) || compute_type != COMPUTE_32F {
        return NOT_SUPPORTED;
    }
    let fit = a.fits(batches, m, k) && b.fits(batches, k, n) && c.fits(batches, m, n);
    if !fit || !pass(Fence::Waited, Fence::Multiplied) {
        return INVALID_VALUE;
    }
    state().products += 1;
    for index in 0..if has_values() { batches * m * n } else { 0 } {
        let (batch, row, column) = (index / (m * n), index % m, index / m % n);
        unsafe {
            let terms =
                (0..k).map(|i| a.read(a.at(batch, row, i)) * b.read(b.at(batch, i, column)));
            let at = c.at(batch, row, column);
            let before = if beta == 0.0 { 0.0 } else { beta * c.read(at) };
            c.write(at, before + alpha * terms.sum::<f32>());
        }
    }
    0
}
