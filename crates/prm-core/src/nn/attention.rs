//! Grouped-query self-attention over a forest.

use burn::module::Module;
use burn::prelude::{Backend, Tensor};

use super::Source;
use super::norm::RmsNorm;
use super::{KvCache, LayerConfig, Linear, Projection};
use crate::ops::{AttentionPattern, Rotation};
use crate::{FusedOps, ModelError};

#[derive(Module, Debug)]
pub struct SelfAttention<B: Backend> {
    pub q_proj: Linear<B>,
    pub k_proj: Linear<B>,
    pub v_proj: Linear<B>,
    pub o_proj: Linear<B>,
    q_norm: Option<RmsNorm<B>>,
    k_norm: Option<RmsNorm<B>>,
}

impl<B: FusedOps> SelfAttention<B> {
    pub fn new(source: &Source<B>, config: &LayerConfig) -> Result<Self, ModelError> {
        let &LayerConfig { head_size, norm_epsilon, qk_norm, qkv_bias, output_bias, .. } = config;
        let linear = |which: Projection, has_bias| {
            Linear::new(&source.at(which.name()), config.shape(which), has_bias)
        };
        let norm = |name| {
            qk_norm.then(|| RmsNorm::new(&source.at(name), head_size, norm_epsilon)).transpose()
        };
        Ok(Self {
            q_proj: linear(Projection::Query, qkv_bias)?,
            k_proj: linear(Projection::Key, qkv_bias)?,
            v_proj: linear(Projection::Value, qkv_bias)?,
            o_proj: linear(Projection::Output, output_bias)?,
            q_norm: norm("q_norm")?,
            k_norm: norm("k_norm")?,
        })
    }

    /// The heads' outputs, before `o_proj`.
    ///
    /// # Shapes
    /// - `input`: `[tokens, width]`
    /// - output: `[tokens, heads · head_size]`
    pub fn attend(
        &self,
        input: Tensor<B, 2>,
        rotation: &Rotation<B>,
        pattern: &AttentionPattern,
        cache: Option<&mut KvCache<B>>,
    ) -> Tensor<B, 2> {
        let [queries, keys, values] =
            Linear::forward_merged([&self.q_proj, &self.k_proj, &self.v_proj], input);
        let placed = |heads, norm: &Option<RmsNorm<B>>| {
            B::rotate(norm.iter().fold(heads, |heads, norm| norm.forward(heads)), rotation)
        };
        let (queries, fresh) =
            (placed(queries, &self.q_norm), [placed(keys, &self.k_norm), values]);
        let [keys, values] = match cache {
            Some(cache) => cache.append(fresh),
            None => fresh,
        };
        B::forest_attention([queries, keys, values], pattern)
    }
}
