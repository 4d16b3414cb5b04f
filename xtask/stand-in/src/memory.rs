//! The driver's memory: the host's own, which takes no room until it is written to.

use std::collections::BTreeMap;

use memmap2::{MmapMut, MmapOptions};

use crate::state::{Status, has_values, setting, state};

pub const OUT_OF_MEMORY: Status = 2;

/// Gives the bytes that `all` then has.
unsafe fn allocate(all: &mut BTreeMap<usize, MmapMut>, out: *mut usize, bytes: usize) -> usize {
    let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().unwrap();
    unsafe { out.write(memory.as_ptr() as usize) };
    all.insert(memory.as_ptr() as usize, memory);
    all.values().map(|memory| memory.len()).sum()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemAlloc_v2(out: *mut usize, bytes: usize) -> Status {
    let state = &mut *state();
    let used: usize = state.allocations.values().map(|memory| memory.len()).sum();
    if setting("MEMORY").is_some_and(|limit: usize| used + bytes > limit) {
        return OUT_OF_MEMORY;
    }
    state.peak_bytes =
        state.peak_bytes.max(unsafe { allocate(&mut state.allocations, out, bytes) });
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemAllocAsync(out: *mut usize, bytes: usize) -> Status {
    unsafe { cuMemAlloc_v2(out, bytes) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemAllocHost_v2(out: *mut usize, bytes: usize) -> Status {
    let state = &mut *state();
    let pinned = unsafe { allocate(&mut state.pinned, out, bytes) };
    state.peak_pinned_bytes = state.peak_pinned_bytes.max(pinned);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeAsync(address: usize) -> Status {
    state().allocations.remove(&address).is_none().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeHost(address: usize) -> Status {
    state().pinned.remove(&address).is_none().into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: *mut u8,
    from: *const u8,
    bytes: usize,
) -> Status {
    state().uploads += 1;
    if has_values() {
        unsafe { to.copy_from(from, bytes) };
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: *const u8,
    bytes: usize,
) -> Status {
    unsafe { if has_values() { to.copy_from(from, bytes) } else { to.write_bytes(0, bytes) } };
    0
}

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct End {
    corner: [usize; 2],
    /// 1 for the host.
    kind: u32,
    host: *mut u8,
    device: *mut u8,
    array: usize,
    pitch: usize,
}

#[repr(C)]
pub struct Copy2d {
    from: End,
    to: End,
    bytes: usize,
    rows: usize,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpy2DAsync_v2(Copy2d { from, to, bytes, rows }: &Copy2d) -> Status {
    let (is_upload, has_values) = (from.kind == 1, has_values());
    state().uploads += usize::from(is_upload);
    for row in 0..*rows {
        let [from, to] = [from, to].map(|end| {
            if end.kind == 1 { end.host } else { end.device }.wrapping_add(row * end.pitch)
        });
        match (has_values, is_upload) {
            (true, _) => unsafe { to.copy_from(from, *bytes) },
            (_, false) => unsafe { to.write_bytes(0, *bytes) },
            (_, true) => {}
        }
    }
    0
}
