//! Finding a Vulkan, Metal or DirectX adapter.

use burn::backend::wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use burn::backend::wgpu::{WgpuDevice, WgpuRuntime};
use itertools::Itertools;

use super::Requirement;
use crate::fault;
use crate::ops::gpu::Gpu;

pub type Backend = Gpu<WgpuRuntime, u32>;

pub fn adapter() -> Requirement {
    let api = AutoGraphicsApi::backend();
    let settings = wgpu::InstanceDescriptor {
        backends: api.into(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let adapters = pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(api.into()));
    let names = adapters.iter().map(|adapter| adapter.get_info().name).join(", ");
    let missing = || format!("no {api} adapter was found; install your GPU's {api} driver");
    Requirement::new("adapters", Some(names).filter(|it| !it.is_empty()).ok_or_else(missing))
}

pub fn open() -> WgpuDevice {
    fault::watch_device_threads();
    WgpuDevice::default()
}
