//! SwiGLU and the rotary embedding.

use cubecl::prelude::*;

use super::reduce::wide;

#[cube]
fn sigmoid<N: Size>(values: Vector<f32, N>) -> Vector<f32, N> {
    let one = Vector::new(1.0f32);
    // Bounded, since WGSL leaves an overflow undefined. CubeCL cannot negate a vector on CUDA.
    one / (one + min(values * Vector::new(-1.0f32), Vector::new(80.0f32)).exp())
}

#[cube(launch)]
pub fn swiglu<E: Float, N: Size>(
    gate: &Array<Vector<E, N>>,
    up: &Array<Vector<E, N>>,
    output: &mut Array<Vector<E, N>>,
    count: usize,
    #[define(E)] _dtype: StorageType,
) {
    if ABSOLUTE_POS < count {
        let g = wide(gate[ABSOLUTE_POS]);
        output[ABSOLUTE_POS] = Vector::cast_from(g * sigmoid(g) * wide(up[ABSOLUTE_POS]));
    }
}

/// `∂gate = ∂y · up · σ · (1 + gate · (1 − σ))`, and `∂up = ∂y · gate · σ`.
#[cube(launch)]
pub fn swiglu_gradients<E: Float, N: Size>(
    gate: &Array<Vector<E, N>>,
    up: &Array<Vector<E, N>>,
    grad: &Array<Vector<E, N>>,
    of_gate: &mut Array<Vector<E, N>>,
    of_up: &mut Array<Vector<E, N>>,
    count: usize,
    #[define(E)] _dtype: StorageType,
) {
    if ABSOLUTE_POS < count {
        let (g, dy) = (wide(gate[ABSOLUTE_POS]), wide(grad[ABSOLUTE_POS]));
        let (open, one) = (sigmoid(g), Vector::new(1.0f32));
        let slope = open * (one + g * (one - open));
        of_gate[ABSOLUTE_POS] = Vector::cast_from(dy * wide(up[ABSOLUTE_POS]) * slope);
        of_up[ABSOLUTE_POS] = Vector::cast_from(dy * g * open);
    }
}

/// A unit turns one pair of vectors, half a head apart. A `direction` of −1 gives the gradient.
#[cube(launch)]
pub fn rotate<E: Float, N: Size>(
    input: &Array<Vector<E, N>>,
    cos: &Array<Vector<f32, N>>,
    sin: &Array<Vector<f32, N>>,
    output: &mut Array<Vector<E, N>>,
    pairs: usize,
    heads: usize,
    half: usize,
    direction: f32,
    #[define(E)] _dtype: StorageType,
) {
    if ABSOLUTE_POS < pairs {
        let (head, offset) = (ABSOLUTE_POS / half, ABSOLUTE_POS % half);
        let (angle, at) = (head / heads * half + offset, 2 * head * half + offset);
        let (c, s) = (cos[angle], sin[angle] * Vector::new(direction));
        let (x, y) = (wide(input[at]), wide(input[at + half]));
        output[at] = Vector::cast_from(x * c - y * s);
        output[at + half] = Vector::cast_from(y * c + x * s);
    }
}
