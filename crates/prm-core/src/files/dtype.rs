//! The type that weights are loaded in.

use std::str::FromStr;

use burn::tensor::DType;
use serde::{Deserialize, Serialize};

use super::Weights;
use crate::{FusedOps, ModelError};

/// The type that frozen weights are held in, and on a GPU the activations too.
///
/// Trained parameters, norms, softmax and losses are always `f32`. So is all arithmetic on the CPU,
/// but for the products of `Int8`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Dtype {
    /// What the model was trained with. Failing that, as stored; but on a GPU, `f32` unless that
    /// is bfloat16 and the GPU computes with it.
    #[default]
    Auto,
    /// 32 bits.
    F32,
    /// Rounded to bfloat16.
    Bf16,
    /// Rounded to IEEE half precision.
    F16,
    /// The layers' matrices and their inputs quantised to 8 bits, in blocks of 64. For the CPU.
    Int8,
}

impl FromStr for Dtype {
    type Err = ModelError;

    fn from_str(text: &str) -> Result<Self, ModelError> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "f32" | "float32" => Ok(Self::F32),
            "bf16" | "bfloat16" => Ok(Self::Bf16),
            "f16" | "float16" => Ok(Self::F16),
            "int8" => Ok(Self::Int8),
            _ => Err(ModelError::Setting("expected auto, f32, bf16, f16 or int8".into())),
        }
    }
}

impl Dtype {
    /// `None` keeps the stored type.
    pub(crate) fn on<B: FusedOps>(
        self,
        weights: &Weights,
        device: &B::Device,
    ) -> Result<Option<DType>, ModelError> {
        let dtype = match self {
            Self::Auto | Self::Int8 if B::IS_CPU => return Ok(None),
            Self::Int8 => {
                let rule = "int8 runs only on the CPU\n  use the dtype auto, or the CPU";
                return Err(ModelError::Setting(rule.into()));
            }
            Self::Auto if weights.is_bf16() && B::supports_dtype(device, DType::BF16) => {
                DType::BF16
            }
            Self::Auto | Self::F32 => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
        };
        let rule = format_args!("this device cannot compute with {}\n  use f32", dtype.name());
        ModelError::require(B::supports_dtype(device, dtype), rule).map(|()| Some(dtype))
    }
}
