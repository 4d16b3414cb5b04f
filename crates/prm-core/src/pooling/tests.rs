//! The properties of SWS, and each pooling against its formula.

use itertools::Itertools;
use proptest::prelude::*;

use super::*;
use crate::loss::outcome;
use crate::testing::{Cpu, assert_close, seeded, step_logits, values};

const ALL: [ErrorPooling; 5] = [
    ErrorPooling::Sws { alpha: 0.2 },
    ErrorPooling::Max,
    ErrorPooling::Mean,
    ErrorPooling::NoisyOr,
    ErrorPooling::LogSumExp { sharpness: 5.0 },
];

fn logits() -> impl Strategy<Value = Vec<f32>> {
    prop::collection::vec(-8.0..8.0f32, 1..24)
}

fn alphas() -> impl Strategy<Value = f32> {
    (-4.0..3.0f32).prop_map(f32::exp)
}

fn errors(logits: &[f32]) -> Vec<f32> {
    logits.iter().map(|r| 1.0 / (1.0 + r.exp())).collect()
}

fn max_and_mean(logits: &[f32]) -> (f32, f32) {
    let errors = errors(logits);
    (errors.iter().copied().fold(0.0, f32::max), errors.iter().sum::<f32>() / errors.len() as f32)
}

fn pooled(pooling: ErrorPooling, logits: &[f32]) -> f32 {
    values(pooling.pool(&step_logits(&[logits])).log_error.exp())[0]
}

fn sws(alpha: f32, logits: &[f32]) -> f32 {
    pooled(ErrorPooling::Sws { alpha }, logits)
}

fn weights(alpha: f32, logits: &[f32]) -> Vec<f32> {
    values(sws_log_weights(&step_logits(&[logits]), alpha).exp())
}

fn gradient(logits: &[f32], of: impl Fn(&StepLogits<Cpu>) -> Tensor<Cpu, 1>) -> Vec<f32> {
    let steps = step_logits(&[logits]);
    values(steps.logits.grad(&of(&steps).backward()).unwrap())
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn sws_tends_to_the_max_as_alpha_vanishes(logits in logits()) {
        for alpha in [1e-6, 1e-30] {
            assert_close(&[sws(alpha, &logits)], &[max_and_mean(&logits).0], 1e-5);
        }
    }

    #[test]
    fn sws_tends_to_the_mean_as_alpha_grows(logits in logits()) {
        for alpha in [1e6, f32::INFINITY] {
            assert_close(&[sws(alpha, &logits)], &[max_and_mean(&logits).1], 1e-5);
        }
    }

    #[test]
    fn sws_lies_between_the_mean_and_the_max_and_near_the_max(logits in logits(), alpha in alphas()) {
        let (pooled, (max, mean)) = (sws(alpha, &logits), max_and_mean(&logits));
        prop_assert!(mean - 1e-5 <= pooled && pooled <= max + 1e-5);
        prop_assert!(max - pooled <= alpha * (logits.len() as f32).ln() + 1e-5);
    }

    #[test]
    fn sws_never_rises_with_alpha(logits in logits(), alpha in alphas(), factor in 1.0..10.0f32) {
        prop_assert!(sws(alpha * factor, &logits) <= sws(alpha, &logits) + 1e-5);
    }

    #[test]
    fn sws_weighs_every_step(logits in logits(), alpha in alphas()) {
        let weights = weights(alpha, &logits);
        prop_assert!(weights.iter().all(|&weight| weight > 0.0));
        assert_close(&[weights.iter().sum()], &[1.0], 1e-5);
    }

    /// With `w` held fixed, `∂p̂/∂rₜ = wₜ · ∂pₜ/∂rₜ = −wₜ pₜ (1 − pₜ)`.
    #[test]
    fn no_gradient_flows_through_the_weights(logits in logits(), alpha in alphas()) {
        let errors = errors(&logits);
        let total: f32 = errors.iter().map(|p| ((p - 1.0) / alpha).exp()).sum();
        let expected = errors.iter().map(|p| -((p - 1.0) / alpha).exp() / total * p * (1.0 - p));
        let actual = gradient(&logits, |steps| ErrorPooling::Sws { alpha }.pool(steps).log_error.exp());
        assert_close(&actual, &expected.collect_vec(), 1e-5);
    }

    #[test]
    fn order_and_padding_do_not_matter(logits in logits(), other in logits()) {
        let reversed = logits.iter().rev().copied().collect_vec();
        for pooling in ALL {
            let bag = pooling.pool(&step_logits(&[&other, &reversed]));
            let alone = pooled(pooling, &logits);
            assert_close(&values(bag.log_error.exp())[1..], &[alone], 1e-5);
            assert_close(&values(bag.log_clean.exp())[1..], &[1.0 - alone], 2e-5);
        }
    }

    #[test]
    fn the_other_poolings_follow_their_formulas(logits in logits()) {
        let (errors, (max, mean)) = (errors(&logits), max_and_mean(&logits));
        let noisy_or = 1.0 - errors.iter().map(|p| 1.0 - p).product::<f32>();
        let soft_max = (errors.iter().map(|p| (5.0 * p).exp()).sum::<f32>() / errors.len() as f32).ln() / 5.0;
        let actual = ALL[1..].iter().map(|&pooling| pooled(pooling, &logits)).collect_vec();
        assert_close(&actual, &[max, mean, noisy_or, soft_max], 1e-5);
    }
}

#[test]
fn a_confidently_wrong_model_has_a_finite_loss_and_a_useful_gradient() {
    for (pooling, (logit, correct)) in itertools::iproduct!(ALL, [(80.0, false), (-80.0, true)]) {
        let loss = |steps: &StepLogits<Cpu>| outcome(pooling.pool(steps), &[correct], 1.0);
        let value = values(loss(&step_logits(&[&[logit; 3]])))[0];
        assert!((75.0..250.0).contains(&value), "{pooling:?}: {value}");
        let push: f32 = gradient(&[logit; 3], loss).iter().sum();
        assert!((0.99..3.01).contains(&(push * logit.signum())), "{pooling:?}: {push}");
    }
}

/// With `w = e⁵ / (e⁵ + T − 1)`: 0.887 among 20 steps, and 0.499 among 150.
#[test]
fn one_certain_error_is_diluted_by_many_steps() {
    let among = |steps: usize| sws(0.2, &[vec![-80.0], vec![80.0; steps - 1]].concat());
    assert_close(&[among(20), among(150)], &[0.886_508, 0.499_013], 1e-5);
}

#[test]
fn sws_is_not_monotone_in_each_step() {
    assert!(sws(0.2, &[-80.0, -0.5]) < sws(0.2, &[-80.0, 80.0]));
}
