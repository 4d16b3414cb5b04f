//! AdamW over named parameters, with a schedule and clipping by the global norm.

use burn::prelude::Backend;
use prm_core::FusedOps;
use prm_core::parameters::{AdamStep, Named};

use crate::recipe::Optimizer;

/// AdamW's memory.
pub struct Moments<B: Backend> {
    /// The steps taken.
    pub steps: usize,
    pub first: Named<B>,
    pub second: Named<B>,
}

impl<B: Backend> Moments<B> {
    pub fn zeros_like(parameters: &Named<B>) -> Self {
        let zeros = || {
            parameters.iter().map(|(name, values)| (name.clone(), values.zeros_like())).collect()
        };
        Self { steps: 0, first: zeros(), second: zeros() }
    }
}

impl Optimizer {
    /// The rate of update `update` (from 1) out of `total`. Neither end is 0, so none is wasted.
    pub(crate) fn rate_at(&self, update: usize, total: usize) -> f64 {
        let ramp =
            |position: usize, share: f64| position as f64 / (share * total as f64).round().max(1.0);
        self.rate * ramp(update, self.warmup).min(ramp(total + 1 - update, self.decay)).min(1.0)
    }

    /// The new values of the parameters that have a gradient. `norm` is that of all the gradients.
    pub(crate) fn step<B: FusedOps>(
        &self,
        parameters: &Named<B>,
        (gradients, norm): (Named<B>, f32),
        rate: f64,
        moments: &mut Moments<B>,
    ) -> Named<B> {
        let &Self { betas, epsilon, weight_decay, clip, .. } = self;
        // PyTorch's `clip_grad_norm_`.
        let gradient_scale = clip.map_or(1.0, |clip| (clip / (norm + 1e-6)).min(1.0));
        let step =
            AdamStep { steps: moments.steps, rate, betas, epsilon, weight_decay, gradient_scale };

        let mut stepped = Named::new();
        for (name, gradient) in gradients {
            // Taken out, so that they are updated in place.
            let kept = moments.first.remove(&name).zip(moments.second.remove(&name));
            let (first, second) = kept.expect("every trained parameter has moments");
            let [values, first, second] =
                B::adam_w([parameters[&name].clone(), gradient, first, second], step);
            moments.first.insert(name.clone(), first);
            moments.second.insert(name.clone(), second);
            stepped.insert(name, values);
        }
        moments.steps += 1;
        stepped
    }
}

#[cfg(test)]
mod tests {
    use burn::backend::Flex;
    use burn::prelude::Tensor;
    use prm_core::to_values;

    use super::*;
    use crate::trainer::gradient::norm_and_sum;

    fn named(a: f32, b: f32) -> Named<Flex> {
        [("a", a), ("b", b)]
            .map(|(name, value)| (name.into(), Tensor::from_floats([value], &Default::default())))
            .into()
    }

    #[test]
    fn the_rate_rises_stays_and_falls() {
        let optimizer = Optimizer { rate: 4.0, warmup: 0.25, decay: 0.5, ..Optimizer::default() };
        let rates: Vec<_> = (1..=8).map(|update| optimizer.rate_at(update, 8)).collect();
        assert_eq!(rates, [2.0, 4.0, 4.0, 4.0, 4.0, 3.0, 2.0, 1.0]);
        assert_eq!(Optimizer { warmup: 0.0, decay: 0.0, ..optimizer }.rate_at(8, 8), 4.0);
    }

    /// The gradient (3, −4) is clipped as a whole, to (0.6, −0.8). With ε = 1 the first step is
    /// then `−rate · g / (|g| + 1)`, after a decay of `rate · 0.5`.
    #[test]
    fn clipping_is_by_the_norm_of_all_gradients_together() {
        let optimizer = Optimizer { epsilon: 1.0, weight_decay: 0.5, ..Optimizer::default() };
        let (parameters, gradients) = (named(1.0, 2.0), named(3.0, -4.0));
        assert_eq!(norm_and_sum(&gradients, Vec::new()).0, 5.0);
        let stepped = optimizer.step(
            &parameters,
            (gradients, 5.0),
            0.1,
            &mut Moments::zeros_like(&parameters),
        );
        for (name, expected) in [("a", 0.95 - 0.06 / 1.6), ("b", 1.9 + 0.08 / 1.8)] {
            assert!((to_values(stepped[name].clone())[0] - expected).abs() < 1e-6);
        }
    }
}
