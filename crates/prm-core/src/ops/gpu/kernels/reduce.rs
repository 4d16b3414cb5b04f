//! Sums and maxima across the units that share a row. Every unit of a cube must call these.

use cubecl::prelude::*;

/// The units of a cube.
pub const UNITS: usize = 256;
/// The units that share a row.
pub const LANES: usize = 32;

#[cube]
pub fn wide<E: Float, N: Size>(values: Vector<E, N>) -> Vector<f32, N> {
    Vector::cast_from(values)
}

#[cube]
pub fn total<N: Size>(values: Vector<f32, N>) -> f32 {
    let mut sum = f32::new(0.0);
    #[unroll]
    for index in 0..values.size() {
        sum += values[index];
    }
    sum
}

#[cube]
pub fn sum_across(own: f32, #[comptime] lanes: usize) -> f32 {
    let parts = share(own);
    let first = UNIT_POS as usize / lanes * lanes;
    let mut sum = f32::new(0.0);
    for lane in 0..lanes {
        sum += parts[first + lane];
    }
    sync_cube();
    sum
}

#[cube]
pub fn max_across(own: f32, #[comptime] lanes: usize) -> f32 {
    let parts = share(own);
    let first = UNIT_POS as usize / lanes * lanes;
    let mut largest = own;
    for lane in 0..lanes {
        largest = max(largest, parts[first + lane]);
    }
    sync_cube();
    largest
}

/// Each unit's value, for all to read.
#[cube]
pub fn share(own: f32) -> SharedMemory<f32> {
    let mut parts = SharedMemory::<f32>::new(UNITS);
    parts[UNIT_POS as usize] = own;
    sync_cube();
    parts
}
