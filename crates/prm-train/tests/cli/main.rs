//! The real binary, run in a scratch folder as a user would run it.

mod data;
mod devices;
#[cfg(target_os = "linux")]
mod distributed;
mod evaluation;
#[cfg(unix)]
mod faults;
#[cfg(feature = "wgpu")]
mod gpu_attention;
mod help;
mod hub;
mod int8;
mod learning;
mod library;
mod objectives;
mod open_checkpoints;
mod parity;
mod policies;
mod released;
mod remote;
mod report;
#[cfg(unix)]
mod resume;
mod scoring;
mod scratch;
#[cfg(unix)]
mod server;
mod splitting;
mod stored;
mod training;
