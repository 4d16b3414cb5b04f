//! Blocks of 8-bit integers. Inputs are quantised too, so the products are of integers.
//!
//! Each run of 64 weights or inputs has its own scale, so an outlier coarsens only its neighbours.
//! The integer sums are exact, so every instruction set gives the same bits.

#[cfg(target_arch = "aarch64")]
mod arm;
mod kernel;
mod quantize;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use super::block::{Block, Line, SIDE};
use quantize::{QUADS, Quantized};

/// `Block::accumulate`, for one instruction set.
///
/// # Safety
/// The processor must have those instructions.
type Kernel = unsafe fn(&[Int8Block], &[Quantized], &mut [Line]);

#[repr(C, align(64))]
pub struct Int8Block {
    /// `[quads, outputs]`. Each byte has 128 added, since x86 multiplies unsigned by signed.
    quads: [[u32; SIDE]; QUADS],
    scales: [f32; SIDE],
}

/// Turns four signed bytes into the same values plus 128, and back.
const UNSIGNED: u32 = 0x8080_8080;

/// The kernels that this processor can run, fastest first.
fn kernels() -> impl Iterator<Item = Kernel> {
    let mut kernels: Vec<(bool, Kernel)> = Vec::new();
    #[cfg(target_arch = "x86_64")]
    kernels.extend(x86::kernels());
    #[cfg(target_arch = "aarch64")]
    kernels.extend(arm::kernels());
    kernels.push((true, kernel::portable));
    kernels.into_iter().filter_map(|(is_supported, kernel)| is_supported.then_some(kernel))
}

impl Block for Int8Block {
    type Input = Quantized;

    #[inline(always)]
    fn pack(weights: &[Line; SIDE]) -> Self {
        let mut block = Self { quads: [[0; SIDE]; QUADS], scales: [0.0; SIDE] };
        for (output, Line(weights)) in weights.iter().enumerate() {
            let Quantized { quads, scale, .. } = Quantized::new(weights);
            block.scales[output] = scale;
            for (to, quad) in block.quads.iter_mut().zip(quads) {
                to[output] = quad ^ UNSIGNED;
            }
        }
        block
    }

    fn value(&self, output: usize, input: usize) -> f32 {
        let quad = self.quads[input % QUADS][output] ^ UNSIGNED;
        f32::from(quad.to_le_bytes()[input / QUADS].cast_signed()) * self.scales[output]
    }

    #[inline(always)]
    fn input(values: &[f32; SIDE]) -> Quantized {
        Quantized::new(values)
    }

    fn accumulate(panel: &[Self], inputs: &[Quantized], sums: &mut [Line]) {
        static FASTEST: LazyLock<Kernel> =
            LazyLock::new(|| kernels().next().unwrap_or(kernel::portable));
        // SAFETY: `kernels` lists only those that the processor supports.
        unsafe { FASTEST(panel, inputs, sums) }
    }
}

#[cfg(test)]
mod tests {
    use std::array;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// The first kinds are those that come nearest to overflowing 16 bits.
    fn line(rng: &mut ChaCha8Rng, kind: usize) -> Line {
        Line(array::from_fn(|i| match kind % 7 {
            0 => 1.0,
            1 => -1.0,
            2 => f32::from(i % 16 == 0),
            3 => -f32::from(i % 16 < 2),
            4 => rng.random_range(-1.0..1.0) * if i == 5 { 300.0 } else { 1.0 },
            5 => 0.0,
            _ => rng.random_range(-1.0..1.0),
        }))
    }

    #[test]
    fn every_kernel_gives_the_exact_integer_sums() {
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        let panel = [(); 2].map(|()| Int8Block::pack(&array::from_fn(|kind| line(rng, kind))));
        for rows in 1..=14 {
            let inputs: Vec<_> = (0..2 * rows).map(|i| Quantized::new(&line(rng, i).0)).collect();
            let expected = |row: usize, output: usize| {
                (0..2).fold(0.0, |sum, index| {
                    let (block, input) = (&panel[index], &inputs[index * rows + row]);
                    let weights = block.quads.iter().flat_map(|it| it[output].to_le_bytes());
                    let terms = weights.zip(input.quads.iter().flat_map(|it| it.to_le_bytes()));
                    let exact: i32 =
                        terms.map(|(w, x)| (i32::from(w) - 128) * i32::from(x.cast_signed())).sum();
                    (exact as f32).mul_add(block.scales[output] * input.scale, sum)
                })
            };
            for (index, kernel) in kernels().enumerate() {
                let mut sums = vec![Line::ZERO; rows];
                // SAFETY: `kernels` lists only those that the processor supports.
                unsafe { kernel(&panel, &inputs, &mut sums) };
                for (row, Line(sums)) in sums.iter().enumerate() {
                    let expected: [f32; SIDE] = array::from_fn(|output| expected(row, output));
                    assert_eq!(*sums, expected, "kernel {index}, row {row} of {rows}");
                }
            }
        }
        println!("{} kernels ran", kernels().count());
    }

    /// Only VNNI reads the whole offset, so the test above may not.
    #[test]
    fn the_offset_takes_the_weights_added_128_out() {
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        for Quantized { quads, offset, .. } in
            (0..21).map(|kind| Quantized::new(&line(rng, kind).0))
        {
            let bytes = quads.iter().flat_map(|quad| quad.to_le_bytes());
            assert_eq!(offset, -128 * bytes.map(|it| i32::from(it.cast_signed())).sum::<i32>());
        }
    }
}
