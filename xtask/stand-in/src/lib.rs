//! A stand-in for NVIDIA's driver, cuBLAS and NCCL, for `cargo xtask check-cuda`. It runs no kernel,
//! so it is never a back end. It counts what it is asked for, and passes compiling on to NVRTC.
//!
//! Its settings are the variables `STAND_IN_*`:
//!
//! | Name | Meaning |
//! |---|---|
//! | `ARCHITECTURE` | The compute capability: 90 by default |
//! | `MEMORY` | The bytes past which an allocation fails. By default none does, and it claims 80 GiB |
//! | `FAILING_LAUNCH` | The number of a launch that fails |
//! | `VALUES` | If set, copies and products are real. If not, every read gives zeros |
//! | `FOLDER` | Gets each kernel's PTX, and `counts.json` |
//! | `NVRTC` | The real library |

#![allow(non_snake_case, clippy::missing_safety_doc, reason = "NVIDIA's interface")]

mod cublas;
mod driver;
mod memory;
mod nccl;
mod nvrtc;
mod state;
