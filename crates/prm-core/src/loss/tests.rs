//! Each loss against its formula in `f64`, and its gradient against finite differences of that.

use itertools::Itertools;
use proptest::prelude::*;

use super::*;
use crate::testing::{Cpu, assert_close, seeded, step_logits, values};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn cross_entropy(p: f64, target: f64) -> f64 {
    -target * p.ln() - (1.0 - target) * (1.0 - p).ln()
}

/// Checks one solution's loss, in a batch that pads it.
#[track_caller]
fn check(
    logits: &[f32],
    loss: impl Fn(&StepLogits<Cpu>) -> Tensor<Cpu, 1>,
    formula: impl Fn(&[f64]) -> f64,
) {
    let steps = step_logits(&[&[logits, &[-9.0, 3.0]].concat()]);
    let steps = StepLogits { lengths: vec![logits.len()], ..steps };
    let loss = loss(&steps);
    let gradient = values(steps.logits.grad(&loss.backward()).unwrap());

    let nudged = |step: usize, by: f64| {
        formula(
            &(0..)
                .zip(logits)
                .map(|(t, &r)| f64::from(r) + if t == step { by } else { 0.0 })
                .collect_vec(),
        )
    };
    let slopes =
        (0..gradient.len()).map(|step| ((nudged(step, 1e-4) - nudged(step, -1e-4)) / 2e-4) as f32);
    assert_close(&values(loss), &[nudged(0, 0.0) as f32], 1e-4);
    assert_close(&gradient, &slopes.collect_vec(), 1e-4);
}

fn column(steps: &StepLogits<Cpu>, step: usize) -> Tensor<Cpu, 1> {
    steps.logits.clone().narrow(1, step, 1).reshape([1])
}

fn logit() -> impl Strategy<Value = f32> {
    prop_oneof![9 => -4.0..4.0f32, 1 => Just(0.0)]
}

fn labelled<T: std::fmt::Debug>(
    label: impl Strategy<Value = T>,
) -> impl Strategy<Value = (Vec<f32>, Vec<T>)> {
    prop::collection::vec((logit(), label), 1..7).prop_map(|steps| steps.into_iter().unzip())
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn lca_is_cross_entropy_on_the_weighted_sum(
        logits in prop::collection::vec(logit(), 1..7),
        correct in any::<bool>(),
    ) {
        let weights = logits.iter().map(|&r| (sigmoid(-f64::from(r)) / 0.2).exp()).collect_vec();
        let total: f64 = weights.iter().sum();
        check(&logits, |steps| outcome(ErrorPooling::Sws { alpha: 0.2 }.pool(steps), &[correct], 3.0), |r| {
            let error = r.iter().zip(&weights).map(|(r, w)| sigmoid(-r) * w / total).sum();
            if correct { cross_entropy(error, 0.0) } else { 3.0 * cross_entropy(error, 1.0) }
        });
    }

    #[test]
    fn log_sum_exp_pooling_has_the_gradient_of_its_formula(
        logits in prop::collection::vec(logit(), 1..7),
        correct in any::<bool>(),
    ) {
        let pooling = ErrorPooling::LogSumExp { sharpness: 5.0 };
        check(&logits, |steps| outcome(pooling.pool(steps), &[correct], 1.0), |r| {
            let mean = r.iter().map(|r| (5.0 * sigmoid(-r)).exp()).sum::<f64>() / r.len() as f64;
            cross_entropy(mean.ln() / 5.0, f64::from(!correct))
        });
    }

    #[test]
    fn pair_losses_depend_on_the_margin_alone(a in logit(), b in logit(), target in 0.0..=1.0f32) {
        check(&[a, b], |s| step_contrastive(column(s, 0), column(s, 1)), |r| -sigmoid(r[0] - r[1]).ln());
        check(
            &[a, b],
            |s| bradley_terry(column(s, 0), column(s, 1), &[target]),
            |r| cross_entropy(sigmoid(r[0] - r[1]), target.into()),
        );
    }

    #[test]
    fn step_cross_entropy_keeps_soft_labels_and_skips_missing_ones(
        (logits, labels) in labelled(prop::option::of(0.0..=1.0f32)),
    ) {
        check(&logits, |steps| step_cross_entropy(steps, |_, step| labels[step]), |r| {
            r.iter().zip(&labels).filter_map(|(&r, &y)| Some(cross_entropy(sigmoid(r), y?.into()))).sum()
        });
    }

    #[test]
    fn pqm_ranks_good_steps_over_earlier_and_wrong_ones((logits, good) in labelled(any::<bool>())) {
        check(&logits, |steps| pqm(steps, |_, step| Some(good[step]), 4.0), |q| {
            let wrong: f64 = (0..q.len()).filter(|&t| !good[t]).map(|t| (q[t] + 4.0).exp()).sum();
            let mut denominator = 1.0 + wrong + 1e-5;
            let mut terms = if wrong > 0.0 { vec![denominator.ln()] } else { vec![] };
            for t in (0..q.len()).filter(|&t| good[t]) {
                denominator += q[t].exp();
                terms.push(denominator.ln() - q[t]);
            }
            terms.iter().sum::<f64>() / terms.len() as f64
        });
    }

    #[test]
    fn crm_is_noisy_or_plus_the_place_of_the_first_error((logits, good) in labelled(any::<bool>())) {
        let first_error = good.iter().position(|good| !good);
        check(&logits, |steps| crm(steps, &[first_error]), |r| {
            let survival = |end: usize| r[..end].iter().map(|&r| sigmoid(r)).product::<f64>();
            match first_error {
                None => -survival(r.len()).ln(),
                Some(z) => -(1.0 - survival(r.len())).ln() - (sigmoid(-r[z]) * survival(z)).ln(),
            }
        });
    }
}

#[test]
fn a_pair_ranked_confidently_the_wrong_way_has_a_finite_loss_and_a_full_gradient() {
    let steps = step_logits(&[&[-80.0, 80.0]]);
    let (better, worse) = (column(&steps, 0), column(&steps, 1));
    let loss =
        step_contrastive(better.clone(), worse.clone()) + bradley_terry(better, worse, &[1.0]);
    assert_close(&values(steps.logits.grad(&loss.backward()).unwrap()), &[-2.0, 2.0], 1e-6);
    assert_close(&values(loss), &[320.0], 1e-6);
}

/// The ratios are e^0.5, e^−0.5 and e^0.1, so each advantage meets both clips and neither.
#[test]
fn grpo_clips_only_the_moves_that_it_would_reward() {
    let (now, sampled, reference) = ([-1.0, -2.0, -0.4], [-1.5, -1.5, -0.5], [-1.2, -1.0, -0.4]);
    let weights = [0.5, 0.5, 1.0];
    for advantages in [[2.0, 1.0, 0.5], [-2.0, -1.0, -0.5]] {
        let loss = |steps: &StepLogits<Cpu>| {
            let (advantages, weights) = (&advantages, &weights);
            let tokens = SampledTokens {
                advantages,
                weights,
                sampled: Some(&sampled),
                reference: &reference,
            };
            let (surrogate, divergence) =
                grpo(steps.logits.clone().narrow(1, 0, 3).reshape([3]), tokens, 0.2);
            surrogate + divergence * 0.3
        };
        let formula = |now: &[f64]| {
            let term = |t: usize| {
                let [sampled, reference, a, weight] =
                    [sampled, reference, advantages, weights].map(|it| f64::from(it[t]));
                let (ratio, u) = ((now[t] - sampled).exp(), (reference - now[t]).exp());
                weight * (0.3 * (u - u.ln() - 1.0) - (ratio * a).min(ratio.clamp(0.8, 1.2) * a))
            };
            (0..3).map(term).sum()
        };
        check(&now, loss, formula);
    }
}

#[test]
fn on_its_own_samples_grpo_is_the_policy_gradient() {
    let now = step_logits(&[&[-1.0, -2.0]]).logits;
    let tokens = SampledTokens {
        advantages: &[3.0, -1.0],
        weights: &[0.5; 2],
        sampled: None,
        reference: &[-1.0, -2.0],
    };
    let (surrogate, divergence) = grpo(now.clone().reshape([2]), tokens, 0.2);
    let loss = surrogate + divergence;
    assert_eq!(values(now.grad(&loss.backward()).unwrap()), [-1.5, 0.5]);
    assert_eq!(values(loss), [-1.0]);
}
