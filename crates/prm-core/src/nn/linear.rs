//! A linear layer, with or without a LoRA adapter.

use burn::module::{Module, Param, ParamId};
use burn::prelude::{Backend, Tensor};
use burn::tensor::DType;
use serde::{Deserialize, Serialize};

use crate::files::Source;
use crate::tensors::from_values;
use crate::{FusedOps, ModelError};

/// One of the seven linear maps in a decoder layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
}

impl Projection {
    pub(crate) const ALL: [Self; 7] =
        [Self::Query, Self::Key, Self::Value, Self::Output, Self::Gate, Self::Up, Self::Down];

    /// Its path inside a layer.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Query => "self_attn.q_proj",
            Self::Key => "self_attn.k_proj",
            Self::Value => "self_attn.v_proj",
            Self::Output => "self_attn.o_proj",
            Self::Gate => "mlp.gate_proj",
            Self::Up => "mlp.up_proj",
            Self::Down => "mlp.down_proj",
        }
    }

    /// Its name in PEFT's `target_modules`.
    pub(crate) fn name(self) -> &'static str {
        self.path().rsplit('.').next().unwrap_or_default()
    }
}

/// Low-rank adapters: a frozen weight `W` acts as `W + (alpha / rank) · B · A`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LoraConfig {
    /// The inner size of `B · A`.
    pub rank: usize,
    /// The scale's numerator.
    pub alpha: f32,
    /// The projections that get an adapter.
    pub targets: Vec<Projection>,
}

impl Default for LoraConfig {
    fn default() -> Self {
        Self { rank: 16, alpha: 32.0, targets: Projection::ALL.to_vec() }
    }
}

impl LoraConfig {
    pub(crate) fn check(&self) -> Result<(), ModelError> {
        let has_rank = (1..=super::LARGEST_SIZE).contains(&self.rank);
        ModelError::require(
            has_rank && self.alpha > 0.0 && !self.targets.is_empty(),
            "LoRA needs a rank from 1 to 131072, an alpha above 0, and at least one target",
        )
    }
}

#[derive(Module, Debug)]
struct Lora<B: Backend> {
    /// `[rank, inputs]`
    a: Param<Tensor<B, 2>>,
    /// `[outputs, rank]`
    b: Param<Tensor<B, 2>>,
    scale: f32,
}

/// `y = x · weightᵀ + bias`.
#[derive(Module, Debug)]
pub struct Linear<B: Backend> {
    /// `[outputs, inputs]`, as PyTorch has it.
    weight: Param<Tensor<B, 2>>,
    bias: Option<Param<Tensor<B, 1>>>,
    lora: Option<Lora<B>>,
}

impl<B: FusedOps> Linear<B> {
    /// `shape` is `[outputs, inputs]`.
    pub fn new(source: &Source<B>, shape: [usize; 2], bias: bool) -> Result<Self, ModelError> {
        let weight = source.matrix("weight", shape)?;
        let bias = bias.then(|| source.vector("bias", shape[0], 0.0)).transpose()?;
        Ok(Self { weight, bias, lora: None })
    }

    /// Adds an adapter. A fresh one changes nothing: `B` is zero, and `A` has PEFT's variance.
    pub fn adapt(&mut self, source: &Source<B>, config: &LoraConfig) -> Result<(), ModelError> {
        let [outputs, inputs] = self.weight.dims();
        let deviation = (3.0 * inputs as f32).sqrt().recip();
        self.lora = Some(Lora {
            a: source.with_deviation(deviation).matrix("lora_A.weight", [config.rank, inputs])?,
            b: source.with_deviation(0.0).matrix("lora_B.weight", [outputs, config.rank])?,
            scale: config.alpha / config.rank as f32,
        });
        Ok(())
    }

    /// Folds the adapter into the weight.
    pub fn merge(&mut self) {
        if let Some(Lora { a, b, scale }) = self.lora.take() {
            let weight = self.weight.val().cast(DType::F32);
            let merged = B::project(b.val() * scale, a.val().transpose(), Some(weight));
            self.weight = Param::initialized(self.weight.id, merged.detach());
        }
    }

    /// Keeps one output: that of the row `good`, less that of the row `bad`.
    pub fn into_log_odds(self, rows: [usize; 2]) -> Self {
        fn difference<B: Backend, const D: usize>(
            all: Tensor<B, D>,
            rows: [usize; 2],
        ) -> Tensor<B, D> {
            let [good, bad] = rows.map(|row| all.clone().narrow(0, row, 1));
            (good - bad).detach()
        }
        Self {
            weight: self.weight.map(|weight| difference(weight, rows)),
            bias: self.bias.map(|bias| bias.map(|bias| difference(bias, rows))),
            lora: None,
        }
    }

    /// The reverse: two outputs, of which the first is always 0.
    pub fn into_two_labels(self) -> Self {
        fn second<B: Backend, const D: usize>(row: Tensor<B, D>) -> Tensor<B, D> {
            Tensor::cat(vec![row.zeros_like(), row], 0)
        }
        Self {
            weight: self.weight.map(second),
            bias: self.bias.map(|it| it.map(second)),
            lora: None,
        }
    }

    pub fn ensure_bias(&mut self) {
        if self.bias.is_none() {
            self.set_bias(vec![0.0; self.weight.dims()[0]]);
        }
    }

    pub fn weight(&self) -> Tensor<B, 2> {
        self.weight.val()
    }

    pub fn set_bias(&mut self, bias: Vec<f32>) {
        let bias = from_values(bias, [self.weight.dims()[0]], &self.weight.device());
        self.bias = Some(Param::initialized(ParamId::new(), bias));
    }

    /// # Shapes
    /// - `input`: `[rows, inputs]`
    /// - output: `[rows, outputs]`
    pub fn forward(&self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        self.forward_onto(input, None)
    }

    /// Adds the output to a residual stream in the same pass.
    pub fn forward_onto(
        &self,
        input: Tensor<B, 2>,
        residual: Option<Tensor<B, 2>>,
    ) -> Tensor<B, 2> {
        let output = match &self.lora {
            Some(Lora { a, b, scale }) => {
                B::project_adapted([input, self.weight.val(), a.val(), b.val()], *scale, residual)
            }
            None => B::project(input, self.weight.val(), residual),
        };
        match &self.bias {
            Some(bias) => {
                let bias = bias.val().cast(output.dtype());
                output + bias.unsqueeze()
            }
            None => output,
        }
    }
}
