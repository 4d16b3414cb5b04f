//! From each step's error probability `pₜ = σ(−rₜ)` to the whole solution's, `p̂`.
//!
//! Everything is done on logarithms, so that a confidently wrong model still gets a gradient.

#[cfg(test)]
mod tests;

use burn::prelude::{Backend, Tensor};
use burn::tensor::activation::{log_sigmoid, log_softmax, sigmoid};
use serde::{Deserialize, Serialize};

use crate::StepLogits;

/// How likely each solution is to hold an error. Both tensors are `[solutions]`.
#[derive(Clone, Debug)]
pub struct Bag<B: Backend> {
    /// `log p̂`
    pub log_error: Tensor<B, 1>,
    /// `log (1 − p̂)`
    pub log_clean: Tensor<B, 1>,
}

impl<B: Backend> Bag<B> {
    /// From the log odds that each solution is right.
    pub fn from_logits(logits: Tensor<B, 1>) -> Self {
        Self { log_error: log_sigmoid(-logits.clone()), log_clean: log_sigmoid(logits) }
    }
}

/// A way to pool the steps' error probabilities.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorPooling {
    /// Softmax-weighted sum: `p̂ = Σ wₜ pₜ`, with `w = softmax(p / α)` held fixed.
    ///
    /// Tends to the max as α → 0 and to the mean as α → ∞.
    Sws {
        /// The temperature α, above 0.
        alpha: f32,
    },
    /// `p̂ = max pₜ`.
    Max,
    /// `p̂ = mean pₜ`.
    Mean,
    /// `p̂ = 1 − Π (1 − pₜ)`.
    NoisyOr,
    /// `p̂ = log(mean exp(s · pₜ)) / s`.
    LogSumExp {
        /// The sharpness `s`, above 0 and at most 10, past which `f32` loses `1 − p̂`.
        sharpness: f32,
    },
}

impl ErrorPooling {
    /// Pools each solution's steps.
    pub fn pool<B: Backend>(self, steps: &StepLogits<B>) -> Bag<B> {
        let logits = steps.logits.clone();
        match self {
            Self::Sws { alpha } => weighted(logits, sws_log_weights(steps, alpha)),
            Self::Max => {
                let worst = (steps.log_mask() - logits.clone().detach()).argmax(1);
                Bag::from_logits(logits.gather(1, worst).squeeze_dim(1))
            }
            Self::Mean => weighted(logits, log_softmax(steps.log_mask(), 1)),
            Self::NoisyOr => Bag {
                log_error: log_sum_exp(log_first_error(steps) + steps.log_mask()),
                log_clean: sum_rows(log_sigmoid(logits) * steps.table(0.0, |_, _| 1.0)),
            },
            Self::LogSumExp { sharpness } => {
                // Past ±80 a probability underflows. The gradient passes through the bound.
                let logits = logits.clone() + (logits.clone().clamp(-80.0, 80.0) - logits).detach();
                let soft_mean = |p: Tensor<B, 2>, s: f32| {
                    (sum_rows(exp_minus_one(p * s) * steps.uniform()).log1p() / s).log()
                };
                Bag {
                    log_error: soft_mean(sigmoid(-logits.clone()), sharpness),
                    log_clean: soft_mean(sigmoid(logits), -sharpness),
                }
            }
        }
    }
}

/// `log w`, with `w = softmax(p / α)`. No gradient flows through it.
fn sws_log_weights<B: Backend>(steps: &StepLogits<B>, alpha: f32) -> Tensor<B, 2> {
    let error = sigmoid(-steps.logits.clone().detach());
    log_softmax(error / alpha.max(1e-20) + steps.log_mask(), 1)
}

/// `p̂ = Σ wₜ pₜ`. The weights sum to 1, so `1 − p̂ = Σ wₜ (1 − pₜ)`.
fn weighted<B: Backend>(logits: Tensor<B, 2>, log_weights: Tensor<B, 2>) -> Bag<B> {
    Bag {
        log_error: log_sum_exp(log_weights.clone() + log_sigmoid(-logits.clone())),
        log_clean: log_sum_exp(log_weights + log_sigmoid(logits)),
    }
}

/// The log probability that step `t` is the first error: `log pₜ + Σ_{k<t} log (1 − pₖ)`.
pub(crate) fn log_first_error<B: Backend>(steps: &StepLogits<B>) -> Tensor<B, 2> {
    let count = steps.logits.dims()[1];
    let earlier = Tensor::<B, 2>::ones([count, count], &steps.logits.device()).tril(-1);
    // Not `matmul`, which CUDA may round to TF32.
    let terms = log_sigmoid(steps.logits.clone()).unsqueeze_dim::<3>(1) * earlier.unsqueeze();
    terms.sum_dim(2).squeeze_dim(2) + log_sigmoid(-steps.logits.clone())
}

/// `log Σ exp` of each row.
pub(crate) fn log_sum_exp<B: Backend>(terms: Tensor<B, 2>) -> Tensor<B, 1> {
    let largest = terms.clone().detach().max_dim(1);
    ((terms - largest.clone()).exp().sum_dim(1).log() + largest).squeeze_dim(1)
}

pub(crate) fn sum_rows<B: Backend>(terms: Tensor<B, 2>) -> Tensor<B, 1> {
    terms.sum_dim(1).squeeze_dim(1)
}

/// `eˣ − 1 = tanh(x / 2) · (eˣ + 1)`, which keeps its digits near 0.
fn exp_minus_one<B: Backend>(x: Tensor<B, 2>) -> Tensor<B, 2> {
    (x.clone() / 2.0).tanh() * (x.exp() + 1.0)
}
