//! RMS norm. `share` is one over the values in a row.

use cubecl::prelude::*;

use super::reduce::{LANES, sum_across, total, wide};

/// The rows whose terms of the weight's gradient one unit adds up.
pub const RUN: usize = 64;

#[cube(launch)]
pub fn rms_norm<E: Float, N: Size>(
    input: &Array<Vector<E, N>>,
    weight: &Array<Vector<f32, N>>,
    output: &mut Array<Vector<E, N>>,
    rows: usize,
    width: usize,
    share: f32,
    epsilon: f32,
    #[define(E)] _dtype: StorageType,
) {
    let (row, lane) = (ABSOLUTE_POS / LANES, ABSOLUTE_POS % LANES);
    let (start, end) = (row * width, select(row < rows, width, 0));
    let mut squares = f32::new(0.0);
    for column in range_stepped(lane, end, LANES) {
        let x = wide(input[start + column]);
        squares += total(x * x);
    }
    let scale = Vector::new(1.0 / f32::sqrt(sum_across(squares, LANES) * share + epsilon));
    for column in range_stepped(lane, end, LANES) {
        output[start + column] =
            Vector::cast_from(wide(input[start + column]) * scale * weight[column]);
    }
}

/// `∂x = r · w · ∂y − r³ · x · mean(w · ∂y · x)`, with `r = 1 / rms`, which it gives too.
#[cube(launch)]
pub fn input_gradient<E: Float, N: Size>(
    input: &Array<Vector<E, N>>,
    weight: &Array<Vector<f32, N>>,
    grad: &Array<Vector<E, N>>,
    of_input: &mut Array<Vector<E, N>>,
    scales: &mut Array<f32>,
    rows: usize,
    width: usize,
    share: f32,
    epsilon: f32,
    #[define(E)] _dtype: StorageType,
) {
    let (row, lane) = (ABSOLUTE_POS / LANES, ABSOLUTE_POS % LANES);
    let (start, end) = (row * width, select(row < rows, width, 0));
    let mut squares = f32::new(0.0);
    let mut along = f32::new(0.0);
    for column in range_stepped(lane, end, LANES) {
        let x = wide(input[start + column]);
        squares += total(x * x);
        along += total(x * wide(grad[start + column]) * weight[column]);
    }
    let scale = 1.0 / f32::sqrt(sum_across(squares, LANES) * share + epsilon);
    let pull = Vector::new(sum_across(along, LANES) * share * scale * scale);
    for column in range_stepped(lane, end, LANES) {
        let direct = wide(grad[start + column]) * weight[column];
        of_input[start + column] =
            Vector::cast_from((direct - wide(input[start + column]) * pull) * Vector::new(scale));
    }
    if row < rows && lane == 0 {
        scales[row] = scale;
    }
}

/// `Σ ∂y · x · r` over each run of rows: `[runs, width]`.
#[cube(launch)]
pub fn weight_terms<E: Float>(
    input: &Array<E>,
    grad: &Array<E>,
    scales: &Array<f32>,
    terms: &mut Array<f32>,
    rows: usize,
    width: usize,
    #[define(E)] _dtype: StorageType,
) {
    let (first, column) = (ABSOLUTE_POS / width * RUN, ABSOLUTE_POS % width);
    if first < rows {
        let mut sum = f32::new(0.0);
        for row in first..min(first + RUN, rows) {
            let at = row * width + column;
            sum += f32::cast_from(grad[at]) * f32::cast_from(input[at]) * scales[row];
        }
        terms[ABSOLUTE_POS] = sum;
    }
}

#[cube(launch)]
pub fn column_sums(terms: &Array<f32>, sums: &mut Array<f32>, rows: usize, width: usize) {
    if ABSOLUTE_POS < width {
        let mut sum = f32::new(0.0);
        for row in 0..rows {
            sum += terms[row * width + ABSOLUTE_POS];
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
