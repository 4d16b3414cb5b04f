//! NCCL's collectives on flat tensors of `f32`.
//!
//! Each call waits for the device before and after, so it needs no order with CubeCL's stream.
//! Its `wait` is told how long it has taken so far, and may give it up.

#![allow(unsafe_code)]

use std::ffi::c_char;
use std::time::{Duration, Instant};

use burn::prelude::Tensor;
use cudarc::driver::result as driver;
use cudarc::driver::sys::{CUresult, CUstream, cuStreamQuery};
use cudarc::nccl::result::{self as nccl, NcclStatus};
use cudarc::nccl::sys::{
    ncclComm_t, ncclCommGetAsyncError, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId,
};

use crate::FusedOps;

const FLOAT: ncclDataType_t = ncclDataType_t::ncclFloat32;
const SUM: ncclRedOp_t = ncclRedOp_t::ncclSum;
const POLL: Duration = Duration::from_micros(20);

/// This process's end of a communicator.
pub struct Nccl {
    communicator: ncclComm_t,
    stream: CUstream,
    size: usize,
}

// SAFETY: NCCL lets a communicator pass between threads, as long as one uses it at a time.
unsafe impl Send for Nccl {}

/// Why a call to NCCL failed.
#[derive(Debug, thiserror::Error)]
#[error("NCCL failed with {0}; NCCL_DEBUG=WARN says more")]
pub struct NcclError(String);

fn failed(cause: nccl::NcclError) -> NcclError {
    NcclError(format!("{:?}", cause.0))
}

impl Nccl {
    /// What one rank makes, and all pass to [`join`](Self::join).
    pub fn unique_id() -> Result<Vec<u8>, NcclError> {
        Ok(nccl::get_uniqueid().map_err(failed)?.internal.map(|it| it as u8).into())
    }

    /// Waits, with no deadline, until all `size` ranks have called it.
    pub fn join(id: &[u8], gpu: usize, [rank, size]: [usize; 2]) -> Result<Self, NcclError> {
        let id: [u8; 128] = id.try_into().map_err(|_| NcclError("no id from rank 0".into()))?;
        let id = ncclUniqueId { internal: id.map(|it| it as c_char) };
        let mut communicator = std::ptr::null_mut();
        // SAFETY: the context is the device's primary one, which CubeCL uses too.
        unsafe {
            let stream = driver::device::get(gpu as i32)
                .and_then(|device| driver::primary_ctx::retain(device))
                .and_then(|context| driver::ctx::set_current(context))
                .and_then(|()| driver::stream::create(driver::stream::StreamKind::NonBlocking))
                .map_err(|cause| NcclError(format!("{:?}", cause.0)))?;
            nccl::comm_init_rank(&mut communicator, size as i32, id, rank as i32)
                .map_err(failed)?;
            Ok(Self { communicator, stream, size })
        }
    }

    /// The sum over the ranks.
    pub fn all_reduce<B: FusedOps, E: From<NcclError>>(
        &self,
        own: &Tensor<B, 1>,
        wait: impl Fn(Duration) -> Result<(), E>,
    ) -> Result<Tensor<B, 1>, E> {
        let ([count], stream) = (own.dims(), self.stream.cast());
        // SAFETY: here and below, `run` passes buffers of the sizes that the call needs.
        self.run(own, count, wait, |[from, to]| unsafe {
            nccl::all_reduce(from as _, to as _, count, FLOAT, SUM, self.communicator, stream)
        })
    }

    /// This rank's equal part of that sum.
    pub fn reduce_scatter<B: FusedOps, E: From<NcclError>>(
        &self,
        own: &Tensor<B, 1>,
        wait: impl Fn(Duration) -> Result<(), E>,
    ) -> Result<Tensor<B, 1>, E> {
        let (count, stream) = (own.dims()[0] / self.size, self.stream.cast());
        self.run(own, count, wait, |[from, to]| unsafe {
            nccl::reduce_scatter(from as _, to as _, count, FLOAT, SUM, self.communicator, stream)
        })
    }

    /// Every rank's part, in order.
    pub fn all_gather<B: FusedOps, E: From<NcclError>>(
        &self,
        own: &Tensor<B, 1>,
        wait: impl Fn(Duration) -> Result<(), E>,
    ) -> Result<Tensor<B, 1>, E> {
        let ([count], stream) = (own.dims(), self.stream.cast());
        self.run(own, count * self.size, wait, |[from, to]| unsafe {
            nccl::all_gather(from as _, to as _, count, FLOAT, self.communicator, stream)
        })
    }

    /// Rank 0's tensor.
    pub fn broadcast<B: FusedOps, E: From<NcclError>>(
        &self,
        own: &Tensor<B, 1>,
        wait: impl Fn(Duration) -> Result<(), E>,
    ) -> Result<Tensor<B, 1>, E> {
        let ([count], stream) = (own.dims(), self.stream.cast());
        self.run(own, count, wait, |[from, to]| unsafe {
            nccl::broadcast(from as _, to as _, count, FLOAT, 0, self.communicator, stream)
        })
    }

    fn run<B: FusedOps, E: From<NcclError>>(
        &self,
        own: &Tensor<B, 1>,
        results: usize,
        wait: impl Fn(Duration) -> Result<(), E>,
        call: impl FnOnce([u64; 2]) -> Result<NcclStatus, nccl::NcclError>,
    ) -> Result<Tensor<B, 1>, E> {
        let result = Tensor::<B, 1>::empty([results], &own.device());
        let (from, to) = B::cuda_address(own)
            .zip(B::cuda_address(&result))
            .ok_or_else(|| NcclError("a tensor that is not on CUDA".into()))?;
        call([from, to]).map_err(failed)?;
        self.finish(wait).map(|()| result)
    }

    fn finish<E: From<NcclError>>(
        &self,
        wait: impl Fn(Duration) -> Result<(), E>,
    ) -> Result<(), E> {
        let started = Instant::now();
        loop {
            let mut state = ncclResult_t::ncclSuccess;
            // SAFETY: the communicator and the stream live as long as `self`.
            let progress = unsafe {
                ncclCommGetAsyncError(self.communicator, &mut state).result().map_err(failed)?;
                cuStreamQuery(self.stream)
            };
            state.result().map_err(failed)?;
            match progress {
                CUresult::CUDA_SUCCESS => return Ok(()),
                CUresult::CUDA_ERROR_NOT_READY => wait(started.elapsed())?,
                other => return Err(NcclError(format!("{other:?}")).into()),
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Nccl {
    /// Aborting frees it too, and does not wait for a rank that has gone.
    fn drop(&mut self) {
        // SAFETY: nothing uses it after this.
        _ = unsafe { nccl::comm_abort(self.communicator) };
    }
}
