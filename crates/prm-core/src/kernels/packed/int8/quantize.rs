//! From 64 floats to 64 bytes and a scale.
//!
//! Without VNNI, x86 multiplies bytes into 16-bit sums, and widening each of those would take a
//! third of the time. So the scale keeps the length of each half of the run to at most √2¹⁵. By
//! Cauchy-Schwarz the dot product of two such halves fits 16 bits, and is widened only once. That
//! costs about one bit against scaling by the largest value.

use super::SIDE;

/// A quad is four bytes, which one instruction multiplies and adds up.
pub const QUADS: usize = SIDE / 4;

/// Rounding 32 values adds at most √32 / 2 to their length, and 180.83² is below 2¹⁵.
const LONGEST: f32 = 178.0;
/// Also the most that two neighbours add up to, since x86 saturates the sum of their products.
const LARGEST: f32 = 127.0;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Quantized {
    /// Quad `i` holds the values `i`, `16 + i`, `32 + i` and `48 + i`.
    pub quads: [u32; QUADS],
    pub scale: f32,
    /// -128 times the sum of the bytes, which takes the weights' added 128 out again.
    pub offset: i32,
    /// The same for each half, modulo 2¹⁶.
    pub half_offsets: u32,
}

impl Quantized {
    #[inline(always)]
    pub fn new(values: &[f32; SIDE]) -> Self {
        // Adding 1.5 · 2²³ leaves the nearest integer in the low bits.
        const ROUND: f32 = 12_582_912.0;
        let [a, b, c, d]: &[[f32; QUADS]; 4] = bytemuck::cast_ref(values);
        let larger = |x: f32, y: f32| if y > x { y } else { x };
        let peak = |x: f32, y: f32| larger(larger(x.abs(), y.abs()), (x + y).abs());

        let mut lanes = [[0.0; QUADS]; 3];
        for i in 0..QUADS {
            lanes[0][i] = larger(peak(a[i], b[i]), peak(c[i], d[i]));
            lanes[1][i] = a[i] * a[i] + b[i] * b[i];
            lanes[2][i] = c[i] * c[i] + d[i] * d[i];
        }
        // Keeps the compiler from narrowing the loop above to suit the halving below.
        let [peaks, first, second] = std::hint::black_box(&lanes);
        let (first, second) = (halve(first, |x, y| x + y), halve(second, |x, y| x + y));
        let largest = halve(peaks, larger);
        let scale = larger(larger(first, second).sqrt() / LONGEST, largest / LARGEST);
        // The floor is where squares underflow. The last term passes NaN on.
        let scale = larger(scale, 1e-18) + 0.0 * (first + second);

        let (factor, mut quads, mut sums) = (scale.recip(), [0; QUADS], [0; QUADS]);
        for i in 0..QUADS {
            let round = |x: f32| (x * factor + ROUND).to_bits().wrapping_sub(ROUND.to_bits());
            let [a, b, c, d] = [round(a[i]), round(b[i]), round(c[i]), round(d[i])];
            quads[i] = a & 0xff | (b & 0xff) << 8 | (c & 0xff) << 16 | d << 24;
            sums[i] = a.wrapping_add(b).wrapping_add(c.wrapping_add(d) << 16);
        }
        let sums = sums.into_iter().fold(0, u32::wrapping_add).cast_signed();
        let first = i32::from(sums as i16);
        let [first, second] = [-128 * first, -128 * (sums.wrapping_sub(first) >> 16)];
        let half_offsets = (first & 0xffff | second << 16).cast_unsigned();
        Self { quads, scale, offset: first + second, half_offsets }
    }
}

/// Joins the lanes in a fixed order that vectorises.
#[inline(always)]
fn halve(lanes: &[f32; QUADS], join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut four = [0.0; 4];
    for (i, four) in four.iter_mut().enumerate() {
        *four = join(join(lanes[i], lanes[i + 8]), join(lanes[i + 4], lanes[i + 12]));
    }
    let four = std::hint::black_box(&four);
    join(join(four[0], four[2]), join(four[1], four[3]))
}
