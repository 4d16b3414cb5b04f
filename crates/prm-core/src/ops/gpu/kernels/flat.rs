//! Passes over flat buffers: sums of gradients, their norm, and AdamW.

use cubecl::prelude::*;

use super::reduce::{UNITS, sum_across};

/// The values that one cube squares and adds.
pub const SPAN: usize = 64 * UNITS;

#[cube(launch)]
pub fn add_at(term: &Array<f32>, sum: &mut Array<f32>, start: usize, count: usize) {
    if ABSOLUTE_POS < count {
        sum[start + ABSOLUTE_POS] += term[ABSOLUTE_POS];
    }
}

/// `output = scale · product`, plus `output` itself if it `adds`.
#[cube(launch)]
pub fn blend<E: Float>(
    product: &Array<f32>,
    output: &mut Array<E>,
    count: usize,
    scale: f32,
    #[comptime] adds: bool,
    #[define(E)] _dtype: StorageType,
) {
    if ABSOLUTE_POS < count {
        let mut value = scale * product[ABSOLUTE_POS];
        if adds {
            value += f32::cast_from(output[ABSOLUTE_POS]);
        }
        output[ABSOLUTE_POS] = E::cast_from(value);
    }
}

#[cube(launch)]
pub fn sums_of_squares(values: &Array<f32>, sums: &mut Array<f32>, count: usize) {
    let (span, unit) = (ABSOLUTE_POS / UNITS, ABSOLUTE_POS % UNITS);
    let mut squares = f32::new(0.0);
    for at in range_stepped(span * SPAN + unit, min((span + 1) * SPAN, count), UNITS) {
        squares += values[at] * values[at];
    }
    let sum = sum_across(squares, UNITS);
    if unit == 0 && span * SPAN < count {
        sums[span] = sum;
    }
}

/// What `AdamStep` has, and its factors.
#[derive(CubeLaunch, CubeType)]
pub struct Step {
    pub beta_1: f32,
    pub beta_2: f32,
    pub epsilon: f32,
    pub gradient_scale: f32,
    pub rate: f32,
    pub widen: f32,
    pub kept: f32,
}

/// Moves the moments on, and writes the new values over the gradient.
#[cube(launch)]
pub fn adam_w(
    values: &Array<f32>,
    gradient: &mut Array<f32>,
    first: &mut Array<f32>,
    second: &mut Array<f32>,
    count: usize,
    step: &Step,
) {
    let at = ABSOLUTE_POS;
    if at < count {
        let g = gradient[at] * step.gradient_scale;
        let m = step.beta_1 * first[at] + (1.0 - step.beta_1) * g;
        let v = step.beta_2 * second[at] + (1.0 - step.beta_2) * g * g;
        first[at] = m;
        second[at] = v;
        gradient[at] =
            values[at] * step.kept - step.rate * m / (f32::sqrt(v * step.widen) + step.epsilon);
    }
}
