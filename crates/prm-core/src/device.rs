//! Choosing a backend at run time, among those that the build has.

use std::fmt;
use std::str::FromStr;

use burn::backend::{Autodiff, Flex};

use crate::TrainingOps;

/// Work that is generic over the backend. [`Device::run`] supplies one.
pub trait Job {
    /// What the work gives.
    type Output;

    /// Does the work on `device`.
    fn run<B: TrainingOps>(self, device: B::Device) -> Self::Output;
}

/// Why a device cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The name is not a device's.
    #[error("expected cpu, wgpu, cuda or cuda:N")]
    Unknown,
    /// The build lacks the backend.
    #[error("this build has no {0} backend, which is the cargo feature `{0}`")]
    NotBuilt(&'static str),
    /// The machine lacks the device or its driver.
    #[error("no {device} device: {cause}")]
    Missing {
        /// The device that was asked for.
        device: Device,
        /// What was not found.
        cause: String,
    },
}

/// Where a model runs. The default is CUDA if the build has it, else WGPU, else the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The processor, with the fused kernels.
    Cpu,
    /// The best adapter that Vulkan or Metal offers.
    Wgpu,
    /// The NVIDIA GPU with this index. If none is named, it is `LOCAL_RANK` or 0.
    Cuda(usize),
}

impl Default for Device {
    fn default() -> Self {
        match (cfg!(feature = "cuda"), cfg!(feature = "wgpu")) {
            (true, _) => Self::Cuda(local_rank()),
            (_, true) => Self::Wgpu,
            _ => Self::Cpu,
        }
    }
}

/// Launchers tell each process on a machine which GPU is its own.
fn local_rank() -> usize {
    std::env::var("LOCAL_RANK").ok().and_then(|rank| rank.parse().ok()).unwrap_or(0)
}

impl Device {
    /// Checks that the device is there, since Burn would panic, and runs the job on it.
    #[doc(hidden)]
    pub fn run<J: Job>(self, job: J) -> Result<J::Output, DeviceError> {
        match self {
            Self::Cpu => Ok(job.run::<Autodiff<Flex>>(Default::default())),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => {
                find_wgpu().map_err(|cause| DeviceError::Missing { device: self, cause })?;
                Ok(job.run::<Autodiff<burn::backend::Wgpu>>(Default::default()))
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => {
                find_cuda(index).map_err(|cause| DeviceError::Missing { device: self, cause })?;
                Ok(job.run::<Autodiff<burn::backend::Cuda>>(burn::backend::cuda::CudaDevice::new(
                    index,
                )))
            }
            #[cfg(not(feature = "wgpu"))]
            Self::Wgpu => Err(DeviceError::NotBuilt("wgpu")),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(_) => Err(DeviceError::NotBuilt("cuda")),
        }
    }
}

#[cfg(feature = "wgpu")]
fn find_wgpu() -> Result<(), String> {
    use burn::backend::wgpu::graphics::{AutoGraphicsApi, GraphicsApi};

    let api = AutoGraphicsApi::backend();
    let settings = wgpu::InstanceDescriptor {
        backends: api.into(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let adapters = pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(api.into()));
    if adapters.is_empty() { Err(format!("no {api} adapter was found")) } else { Ok(()) }
}

#[cfg(feature = "cuda")]
fn find_cuda(index: usize) -> Result<(), String> {
    use cudarc::{driver, nvrtc};

    // SAFETY: these only try to open NVIDIA's libraries, as the backend is about to.
    #[allow(unsafe_code)]
    let (has_driver, has_compiler) =
        unsafe { (driver::sys::is_culib_present(), nvrtc::sys::is_culib_present()) };
    if !has_driver {
        return Err("the NVIDIA driver (libcuda) was not found".into());
    }
    if !has_compiler {
        return Err("the CUDA toolkit's libnvrtc was not found".into());
    }
    match driver::CudaContext::device_count() {
        Ok(count) if index < count as usize => Ok(()),
        Ok(count) => Err(format!("the driver has {count} GPUs")),
        Err(cause) => Err(format!("the driver failed with {:?}", cause.0)),
    }
}

impl FromStr for Device {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self, DeviceError> {
        match text.to_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "wgpu" => Ok(Self::Wgpu),
            "cuda" => Ok(Self::Cuda(local_rank())),
            other => other
                .strip_prefix("cuda:")
                .and_then(|n| n.parse().ok())
                .map(Self::Cuda)
                .ok_or(DeviceError::Unknown),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Wgpu => f.write_str("wgpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}
