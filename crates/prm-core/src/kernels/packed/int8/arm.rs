//! The integer product with NEON's dot product instruction.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::kernel::{Instructions, accumulate};
use super::{Int8Block, Kernel, Line, Quantized, UNSIGNED};

/// Each kernel, and whether the processor supports it.
pub fn kernels() -> [(bool, Kernel); 1] {
    [(is_aarch64_feature_detected!("dotprod"), neon)]
}

#[target_feature(enable = "dotprod")]
fn neon(panel: &[Int8Block], inputs: &[Quantized], sums: &mut [Line]) {
    // SAFETY: this function is compiled for those instructions, and only runs with them.
    unsafe { accumulate::<Neon, 6, 4>(panel, inputs, sums) }
}

/// Stable Rust has no intrinsic for this.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// It multiplies signed by signed, so the weights lose their added 128 as they are loaded.
struct Neon;

// SAFETY, for each method: the caller's promise.
impl Instructions for Neon {
    type Vector = int32x4_t;
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn start(_: &Quantized) -> int32x4_t {
        unsafe { Self::splat(0) }
    }

    #[inline(always)]
    unsafe fn splat(quad: u32) -> int32x4_t {
        unsafe { vdupq_n_s32(quad.cast_signed()) }
    }

    #[inline(always)]
    unsafe fn load(weights: *const u32) -> int32x4_t {
        unsafe { veorq_s32(vld1q_s32(weights.cast()), Self::splat(UNSIGNED)) }
    }

    #[inline(always)]
    unsafe fn dot(sums: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
        unsafe { sdot(sums, weights, inputs) }
    }

    #[inline(always)]
    unsafe fn finish(sums: int32x4_t, scales: *const f32, scale: f32, out: *mut f32) {
        unsafe {
            let scales = vmulq_n_f32(vld1q_f32(scales), scale);
            vst1q_f32(out, vfmaq_f32(vld1q_f32(out), vcvtq_f32_s32(sums), scales));
        }
    }
}
