//! One decoder layer: attention, then a gated MLP, each added to the residual stream.

use burn::module::Module;
use burn::prelude::{Backend, Tensor};

use super::Source;
use super::attention::SelfAttention;
use super::norm::RmsNorm;
use super::{KvCache, LayerConfig, Linear, Projection};
use crate::ops::{AttentionPattern, Rotation};
use crate::tensors::select_rows;
use crate::{FusedOps, ModelError};

#[derive(Module, Debug)]
struct Mlp<B: Backend> {
    gate_proj: Linear<B>,
    up_proj: Linear<B>,
    down_proj: Linear<B>,
}

#[derive(Module, Debug)]
pub struct Block<B: Backend> {
    input_layernorm: RmsNorm<B>,
    self_attn: SelfAttention<B>,
    post_attention_layernorm: RmsNorm<B>,
    mlp: Mlp<B>,
}

impl<B: FusedOps> Block<B> {
    pub fn new(source: &Source<B>, config: &LayerConfig) -> Result<Self, ModelError> {
        let norm = |name| RmsNorm::new(&source.at(name), config.width, config.norm_epsilon);
        let mlp = |which: Projection| {
            Linear::new(&source.at(which.path()), config.shape(which), config.mlp_bias)
        };
        Ok(Self {
            input_layernorm: norm("input_layernorm")?,
            self_attn: SelfAttention::new(&source.at("self_attn"), config)?,
            post_attention_layernorm: norm("post_attention_layernorm")?,
            mlp: Mlp {
                gate_proj: mlp(Projection::Gate)?,
                up_proj: mlp(Projection::Up)?,
                down_proj: mlp(Projection::Down)?,
            },
        })
    }

    pub fn projection(&mut self, which: Projection) -> &mut Linear<B> {
        match which {
            Projection::Query => &mut self.self_attn.q_proj,
            Projection::Key => &mut self.self_attn.k_proj,
            Projection::Value => &mut self.self_attn.v_proj,
            Projection::Output => &mut self.self_attn.o_proj,
            Projection::Gate => &mut self.mlp.gate_proj,
            Projection::Up => &mut self.mlp.up_proj,
            Projection::Down => &mut self.mlp.down_proj,
        }
    }

    pub fn for_each_projection(&mut self, change: impl Fn(&mut Linear<B>)) {
        Projection::ALL.into_iter().for_each(|which| change(self.projection(which)));
    }

    /// With `only`, everything after attention runs for just those tokens.
    ///
    /// # Shapes
    /// - `stream`: `[tokens, width]`
    /// - output: `[tokens, width]`, or `[only.len(), width]`
    pub fn forward(
        &self,
        mut stream: Tensor<B, 2>,
        rotation: &Rotation<B>,
        pattern: &AttentionPattern,
        only: Option<&[usize]>,
        cache: Option<&mut KvCache<B>>,
    ) -> Tensor<B, 2> {
        let normed = self.input_layernorm.forward(stream.clone());
        let mut heads = self.self_attn.attend(normed, rotation, pattern, cache);
        if let Some(tokens) = only {
            (stream, heads) = (select_rows(stream, tokens), select_rows(heads, tokens));
        }
        let stream = self.self_attn.o_proj.forward_onto(heads, Some(stream));

        let normed = self.post_attention_layernorm.forward(stream.clone());
        let Mlp { gate_proj, up_proj, down_proj } = &self.mlp;
        down_proj.forward_onto(Linear::swiglu([gate_proj, up_proj], normed), Some(stream))
    }
}
