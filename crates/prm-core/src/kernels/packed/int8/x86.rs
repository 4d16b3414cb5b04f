//! The integer product with AVX2 or AVX-512, each with or without VNNI.

use std::arch::x86_64::*;

use super::kernel::{Instructions, accumulate};
use super::{Int8Block, Kernel, Line, Quantized};

/// Each kernel, fastest first, and whether the processor supports it.
pub fn kernels() -> [(bool, Kernel); 4] {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    let avx512 = is_x86_feature_detected!("avx512bw");
    [
        (avx512 && is_x86_feature_detected!("avx512vnni"), avx512_vnni),
        (avx512, avx512_bytes),
        (avx2 && is_x86_feature_detected!("avxvnni"), avx2_vnni),
        (avx2, avx2_bytes),
    ]
}

macro_rules! kernel {
    ($name:ident, $features:literal, $instructions:ty, $rows:literal, $vectors:literal) => {
        #[target_feature(enable = $features)]
        fn $name(panel: &[Int8Block], inputs: &[Quantized], sums: &mut [Line]) {
            // SAFETY: this function is compiled for those instructions, and only runs with them.
            unsafe { accumulate::<$instructions, $rows, $vectors>(panel, inputs, sums) }
        }
    };
}

kernel!(avx512_vnni, "avx512bw,avx512vnni", Avx512<true>, 6, 4);
kernel!(avx512_bytes, "avx512bw", Avx512<false>, 6, 4);
kernel!(avx2_vnni, "avx2,fma,avxvnni", Avx2<true>, 6, 2);
kernel!(avx2_bytes, "avx2,fma", Avx2<false>, 4, 2);

/// Without VNNI, a lane holds two 16-bit sums. They may wrap around, since the last one fits.
macro_rules! instructions {
    (
        $name:ident, $vector:ty, $lanes:literal,
        splat: [$splat:ident, $splat_f32:ident],
        dot: [$vnni:ident, $bytes:ident, $add:ident, $widen:ident],
        finish: [$convert:ident, $load:ident, $multiply:ident, $multiply_add:ident, $store:ident],
    ) => {
        struct $name<const VNNI: bool>;

        // SAFETY, for each method: the caller's promise.
        impl<const VNNI: bool> Instructions for $name<VNNI> {
            type Vector = $vector;
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn start(input: &Quantized) -> $vector {
                unsafe {
                    $splat(if VNNI { input.offset } else { input.half_offsets.cast_signed() })
                }
            }

            #[inline(always)]
            unsafe fn splat(quad: u32) -> $vector {
                unsafe { $splat(quad.cast_signed()) }
            }

            #[inline(always)]
            unsafe fn load(weights: *const u32) -> $vector {
                unsafe { weights.cast::<$vector>().read_unaligned() }
            }

            #[inline(always)]
            unsafe fn dot(sums: $vector, weights: $vector, inputs: $vector) -> $vector {
                unsafe {
                    if VNNI {
                        $vnni(sums, weights, inputs)
                    } else {
                        $add(sums, $bytes(weights, inputs))
                    }
                }
            }

            #[inline(always)]
            unsafe fn finish(sums: $vector, scales: *const f32, scale: f32, out: *mut f32) {
                unsafe {
                    let sums = if VNNI { sums } else { $widen(sums, $splat(0x0001_0001)) };
                    let scales = $multiply($load(scales), $splat_f32(scale));
                    $store(out, $multiply_add($convert(sums), scales, $load(out)));
                }
            }
        }
    };
}

instructions! {
    Avx512, __m512i, 16,
    splat: [_mm512_set1_epi32, _mm512_set1_ps],
    dot: [_mm512_dpbusd_epi32, _mm512_maddubs_epi16, _mm512_add_epi16, _mm512_madd_epi16],
    finish: [_mm512_cvtepi32_ps, _mm512_loadu_ps, _mm512_mul_ps, _mm512_fmadd_ps, _mm512_storeu_ps],
}

instructions! {
    Avx2, __m256i, 8,
    splat: [_mm256_set1_epi32, _mm256_set1_ps],
    dot: [_mm256_dpbusd_avx_epi32, _mm256_maddubs_epi16, _mm256_add_epi16, _mm256_madd_epi16],
    finish: [_mm256_cvtepi32_ps, _mm256_loadu_ps, _mm256_mul_ps, _mm256_fmadd_ps, _mm256_storeu_ps],
}
