//! The real NVRTC, with its compiling counted and timed.

use std::sync::LazyLock;
use std::time::Instant;

use libloading::Library;

use crate::state::{Status, setting, state};

/// No function of NVRTC's has more than six arguments, and each fits in a register.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> Status;

fn real(name: &str) -> Function {
    static NVRTC: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new(setting::<String>("NVRTC").unwrap()) }.unwrap());
    *unsafe { NVRTC.get(name) }.unwrap()
}

macro_rules! passed_on {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> Status {
            unsafe { real(stringify!($name))(a, b, c, d, e, f) }
        }
    )*};
}

passed_on!(nvrtcVersion nvrtcCreateProgram nvrtcGetPTXSize nvrtcGetPTX nvrtcGetProgramLogSize nvrtcGetProgramLog);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcCompileProgram(
    program: usize,
    count: usize,
    options: usize,
) -> Status {
    let started = Instant::now();
    let status = unsafe { real("nvrtcCompileProgram")(program, count, options, 0, 0, 0) };
    let mut state = state();
    state.compiled += 1;
    state.compile_seconds += started.elapsed().as_secs_f64();
    status
}
