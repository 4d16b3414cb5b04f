//! The real binary, run in a scratch folder as a user would run it.

mod data;
mod devices;
mod evaluation;
mod hub;
mod objectives;
mod open_checkpoints;
mod parity;
mod policies;
mod remote;
#[cfg(unix)]
mod resume;
mod scoring;
mod scratch;
#[cfg(unix)]
mod server;
#[cfg(target_os = "linux")]
mod team;
mod training;
