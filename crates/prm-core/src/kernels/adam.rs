//! AdamW in one pass over memory.

use itertools::izip;
use rayon::prelude::*;

use super::math::vectorised;
use super::rows::TASK;

/// One step of AdamW: `θ ← θ (1 − rate · decay) − rate · m̂ / (√v̂ + ε)`.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The steps taken before this one.
    pub steps: usize,
    /// The learning rate.
    pub rate: f64,
    /// The decay rates of the two moments.
    pub betas: (f32, f32),
    /// Added to the root of the second moment.
    pub epsilon: f32,
    /// Decoupled weight decay.
    pub weight_decay: f32,
    /// Multiplies the gradient first, to clip it.
    pub gradient_scale: f32,
}

impl AdamStep {
    /// The rate and the factor of the second moment, both corrected for bias, and the share of a
    /// value that the decay leaves.
    pub(crate) fn factors(self) -> [f32; 3] {
        let correction = |beta: f32| 1.0 / (1.0 - f64::from(beta).powf(self.steps as f64 + 1.0));
        let kept = 1.0 - self.rate * f64::from(self.weight_decay);
        [self.rate * correction(self.betas.0), correction(self.betas.1), kept].map(|it| it as f32)
    }

    /// Moves the moments on, and writes the new values over the gradient.
    pub(crate) fn apply(self, values: &[f32], [gradient, first, second]: [&mut [f32]; 3]) {
        let Self { betas: (beta_1, beta_2), epsilon, gradient_scale, .. } = self;
        let [rate, widen, kept] = self.factors();

        let [gradient, first, second] = [gradient, first, second].map(|it| it.par_chunks_mut(TASK));
        let tasks = (values.par_chunks(TASK), gradient, first, second).into_par_iter();
        tasks.for_each(|(values, gradient, first, second)| {
            vectorised(
                #[inline(always)]
                || {
                    for (value, slot, m, v) in izip!(values, gradient, first, second) {
                        let g = *slot * gradient_scale;
                        *m = flushed(beta_1 * *m + (1.0 - beta_1) * g);
                        *v = flushed(beta_2 * *v + (1.0 - beta_2) * g * g);
                        *slot = value * kept - rate * *m / ((*v * widen).sqrt() + epsilon);
                    }
                },
            );
        });
    }
}

/// The moments of unused embeddings decay towards subnormal numbers, which are slow.
#[inline(always)]
fn flushed(moment: f32) -> f32 {
    if moment.abs() < f32::MIN_POSITIVE { 0.0 } else { moment }
}
