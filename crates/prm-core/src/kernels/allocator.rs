//! The system's allocator, with a message in place of an abort when memory runs out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// Ends the process with status 1 and one error when an allocation fails.
///
/// It is for a program's `#[global_allocator]`. The text is the advice that follows the error.
pub struct ExitWhenFull(pub &'static str);

impl ExitWhenFull {
    fn checked(&self, pointer: *mut u8, bytes: usize) -> *mut u8 {
        if pointer.is_null() {
            // Writing to stderr allocates nothing.
            let (mut stderr, megabytes) = (std::io::stderr().lock(), bytes.div_ceil(1 << 20));
            _ = writeln!(
                stderr,
                "error: out of memory, on asking for {megabytes} MiB more\n  {}",
                self.0
            );
            std::process::exit(1);
        }
        pointer
    }
}

// SAFETY: each method hands its arguments to the system's allocator, and returns what that does.
unsafe impl GlobalAlloc for ExitWhenFull {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.checked(unsafe { System.realloc(pointer, layout, size) }, size)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}
