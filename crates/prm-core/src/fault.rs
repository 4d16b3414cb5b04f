//! Stopping all work once a GPU has failed.
//!
//! CubeCL's device thread catches its own panics and carries on, so after a failed allocation later
//! kernels run on stale memory and later reads succeed. Here the first failure is remembered, and
//! every value that leaves a device is checked against it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

static FAULT: OnceLock<String> = OnceLock::new();

/// Makes a panic on a device's thread a failure. It and those that follow from it print nothing.
#[cfg(feature = "gpu")]
pub fn watch_device_threads() {
    static WATCH: std::sync::Once = std::sync::Once::new();
    WATCH.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if std::thread::current().name().is_some_and(|name| name.starts_with("DSD-")) {
                record(info.payload_as_str().unwrap_or_default());
            } else if FAULT.get().is_none() {
                earlier(info);
            }
        }));
    });
}

pub fn record(cause: impl ToString) {
    FAULT.get_or_init(|| cause.to_string());
}

/// Unwinds to the nearest [`guarded`] if a device has failed, as Burn itself does when a read fails.
pub fn check() {
    if FAULT.get().is_some() {
        panic::resume_unwind(Box::new(()));
    }
}

/// What `work` gives, or what the device said when it failed.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, &'static str> {
    // CubeCL would give each calling thread a stream, and memory pools, of its own.
    #[cfg(feature = "gpu")]
    let work = || cubecl::stream_id::StreamId { value: 0 }.executes(work);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    match FAULT.get() {
        Some(cause) => Err(cause),
        None => Ok(result.unwrap_or_else(|payload| panic::resume_unwind(payload))),
    }
}
