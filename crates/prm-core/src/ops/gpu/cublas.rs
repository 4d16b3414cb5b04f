//! Products on CUDA, by cuBLAS.
//!
//! CubeCL keeps its stream to itself, so cuBLAS has one of its own. Each product waits for all the
//! context's earlier work, and all later work waits for the product. The host waits for neither.

#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::error::Error;

use burn::tensor::{DType, TensorMetadata};
use burn_cubecl::tensor::CubeTensor;
use cubecl::cuda::CudaRuntime;
use cubecl::device::Device;
use cubecl::device_handle::DeviceHandle;
use cubecl::server::{Binding, ComputeServer};
use cubecl::stream_id::StreamId;
use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t, cudaDataType,
};
use cudarc::driver::result::{ctx, event, stream};
use cudarc::driver::sys::{
    CUcontext, CUevent, CUevent_flags, CUevent_wait_flags, CUresult, CUstream,
};

use super::product::{Executor, Operand, Product};
use crate::fault;

type Server = <CudaRuntime as cubecl::Runtime>::Server;
type Outcome<T> = Result<T, Box<dyn Error>>;
/// `cuCtxRecordEvent` or `cuCtxWaitEvent`. cudarc has them only if it is built for CUDA 12.5 or later.
type ContextCall = unsafe extern "C" fn(CUcontext, CUevent) -> CUresult;

/// A matrix as cuBLAS sees it. It counts by columns, so to it each of ours is transposed.
struct Matrix {
    memory: Binding,
    dtype: cudaDataType,
    operation: cublasOperation_t,
    leading: i32,
    batch_stride: i64,
}

impl Matrix {
    fn of(Operand { tensor, is_transposed, leading }: Operand<CudaRuntime>) -> Self {
        Self {
            dtype: match tensor.dtype {
                DType::BF16 => cudaDataType::CUDA_R_16BF,
                DType::F16 => cudaDataType::CUDA_R_16F,
                _ => cudaDataType::CUDA_R_32F,
            },
            operation: match is_transposed {
                true => cublasOperation_t::CUBLAS_OP_T,
                false => cublasOperation_t::CUBLAS_OP_N,
            },
            leading: leading as i32,
            batch_stride: if tensor.rank() == 3 { tensor.meta.strides()[0] as i64 } else { 0 },
            memory: tensor.handle.binding(),
        }
    }
}

/// `c = alpha · a · b + beta · c`, by columns.
struct Gemm {
    matrices: [Matrix; 3],
    /// The batch, `m`, `n` and `k`.
    sizes: [usize; 4],
    alpha: f32,
    beta: f32,
}

impl Executor for CudaRuntime {
    fn multiply(Product { left, right, scale, output, adds }: Product<Self>) {
        let (shape, last, device) = (output.shape(), output.rank() - 1, output.device.to_id());
        let batch = if last == 2 { shape[0] } else { 1 };
        let sizes = [batch, shape[last], shape[last - 1], left.tensor.shape()[last]];
        let output = Operand { tensor: output, is_transposed: false, leading: shape[last] };
        // `outputᵀ = rightᵀ · leftᵀ`
        let matrices = [right, left, output].map(Matrix::of);
        let gemm = Gemm { matrices, sizes, alpha: scale, beta: adds.into() };
        let stream = StreamId::current();
        // The device's thread takes this in turn with the kernels.
        DeviceHandle::<Server>::new(device).submit(move |server| {
            _ = gemm.run(server, stream).map_err(|cause| fault::record(format!("cuBLAS: {cause}")));
        });
    }

    fn cuda_address(tensor: &CubeTensor<Self>) -> Option<u64> {
        _ = cubecl::future::block_on(tensor.client.sync()).map_err(fault::record);
        fault::check();
        Some(tensor.client.get_resource(tensor.handle.clone()).ok()?.resource().ptr)
    }
}

impl Gemm {
    fn run(self, server: &mut Server, stream: StreamId) -> Outcome<()> {
        thread_local!(static CUBLAS: OnceCell<Cublas> = const { OnceCell::new() });
        let mut addresses = [0; 3];
        for (address, matrix) in addresses.iter_mut().zip(&self.matrices) {
            // This also makes the device's context the current one.
            *address = server.get_resource(matrix.memory.clone(), stream)?.resource().ptr;
        }
        CUBLAS.with(|cublas| {
            if cublas.get().is_none() {
                _ = cublas.set(Cublas::new()?);
            }
            cublas.get().map_or(Ok(()), |cublas| cublas.run(&self, addresses))
        })
    }
}

/// One for each device, on that device's thread. Both last as long as the process.
struct Cublas {
    handle: cublasHandle_t,
    context: CUcontext,
    stream: CUstream,
    events: [CUevent; 2],
    record: ContextCall,
    wait: ContextCall,
}

impl Cublas {
    fn new() -> Outcome<Self> {
        let event = || event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        let (handle, stream) = (
            cudarc::cublas::result::create_handle()?,
            stream::create(stream::StreamKind::NonBlocking)?,
        );
        // SAFETY: the handle and the stream are fresh, and the two symbols have this signature.
        unsafe {
            cudarc::cublas::result::set_stream(handle, stream.cast())?;
            let driver = cudarc::driver::sys::culib();
            Ok(Self {
                handle,
                context: ctx::get_current()?.ok_or("there is no context")?,
                stream,
                events: [event()?, event()?],
                record: *driver.get(b"cuCtxRecordEvent")?,
                wait: *driver.get(b"cuCtxWaitEvent")?,
            })
        }
    }

    fn run(&self, gemm: &Gemm, addresses: [u64; 3]) -> Outcome<()> {
        let (Gemm { matrices: [a, b, c], alpha, beta, .. }, [before, after]) = (gemm, self.events);
        let [batch, m, n, k] = gemm.sizes.map(|size| size as i32);
        // SAFETY: the sizes and strides are those of the tensors at these addresses. Their memory
        // is bound until this returns, and whatever reuses it is queued behind `after`.
        unsafe {
            (self.record)(self.context, before).result()?;
            stream::wait_event(self.stream, before, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)?;
            cudarc::cublas::result::gemm_strided_batched_ex(
                self.handle,
                a.operation,
                b.operation,
                m,
                n,
                k,
                std::ptr::from_ref(alpha).cast(),
                addresses[0] as _,
                a.dtype,
                a.leading,
                a.batch_stride,
                addresses[1] as _,
                b.dtype,
                b.leading,
                b.batch_stride,
                std::ptr::from_ref(beta).cast(),
                addresses[2] as _,
                c.dtype,
                c.leading,
                c.batch_stride,
                batch,
                // Never TF32, so `f32` means what it does on the CPU.
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )?;
            event::record(after, self.stream)?;
            Ok((self.wait)(self.context, after).result()?)
        }
    }
}
