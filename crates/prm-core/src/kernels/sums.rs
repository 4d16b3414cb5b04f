//! Sums over whole tensors.

use rayon::prelude::*;

use super::math::{dot, vectorised};
use super::rows::TASK;

/// `sums += terms`.
pub fn add(sums: &mut [f32], terms: &[f32]) {
    sums.par_chunks_mut(TASK).zip_eq(terms.par_chunks(TASK)).for_each(|(sums, terms)| {
        vectorised(
            #[inline(always)]
            || sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term),
        );
    });
}

/// `Σ x²`.
pub fn squares(values: &[f32]) -> f32 {
    let parts: Vec<f32> = values.par_chunks(TASK).map(|part| dot(part, part)).collect();
    parts.into_iter().map(f64::from).sum::<f64>() as f32
}
