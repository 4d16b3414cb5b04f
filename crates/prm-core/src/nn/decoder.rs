//! The decoder that Llama, Mistral, Qwen2 and Qwen3 share.

use burn::module::{Module, Param};
use burn::prelude::{Backend, Tensor};
use burn::tensor::DType;
use itertools::iproduct;

use super::block::Block;
use super::norm::RmsNorm;
use super::{DecoderConfig, KeyValueStore, LayerConfig, LoraConfig, Projection};
use crate::files::{Source, normal};
use crate::ops::{AttentionPattern, Rotation};
use crate::tensors::select_rows;
use crate::{Forest, FusedOps, ModelError};

#[derive(Module, Debug)]
struct Embedding<B: Backend> {
    /// `[vocabulary, width]`
    weight: Param<Tensor<B, 2>>,
}

#[derive(Module, Debug)]
pub struct Decoder<B: Backend> {
    embed_tokens: Embedding<B>,
    layers: Vec<Block<B>>,
    norm: RmsNorm<B>,
    #[module(skip)]
    pub config: DecoderConfig,
    /// The type of the activations between the embeddings and the final norm.
    #[module(skip)]
    pub precision: DType,
}

impl<B: FusedOps> Decoder<B> {
    pub fn new(source: &Source<B>, config: DecoderConfig) -> Result<Self, ModelError> {
        let layer = &config.layer;
        let weight =
            source.at("embed_tokens").matrix("weight", [config.vocabulary, layer.width])?;
        let layers = (0..config.windows.len())
            .map(|index| Block::new(&source.at("layers").at(index), layer));
        Ok(Self {
            embed_tokens: Embedding { weight },
            layers: layers.collect::<Result<_, _>>()?,
            norm: RmsNorm::new(&source.at("norm"), layer.width, layer.norm_epsilon)?,
            config,
            precision: source.precision(),
        })
    }

    pub fn device(&self) -> B::Device {
        self.embed_tokens.weight.device()
    }

    /// What a fingerprint adds for activations that are not `f32`.
    pub fn rounding(&self) -> &'static str {
        if self.precision == DType::F32 { "" } else { self.precision.name() }
    }

    /// `[vocabulary, width]`
    pub fn embeddings(&self) -> Tensor<B, 2> {
        self.embed_tokens.weight.val()
    }

    /// Gives queries and keys one random bias. Once both are rotated, its product with itself is
    /// largest between neighbours.
    pub fn favour_nearby_tokens(&mut self, deviation: f32, seed: u64) {
        let LayerConfig { heads, key_heads, head_size, .. } = self.config.layer;
        for (index, block) in self.layers.iter_mut().enumerate() {
            let of_keys =
                normal(key_heads * head_size, deviation, seed, &format!("locality.{index}"));
            let of_queries =
                of_keys.chunks(head_size).flat_map(|head| head.repeat(heads / key_heads));
            block.projection(Projection::Query).set_bias(of_queries.collect());
            block.projection(Projection::Key).set_bias(of_keys);
        }
    }

    pub fn adapt(&mut self, source: &Source<B>, config: &LoraConfig) -> Result<(), ModelError> {
        for (index, &target) in iproduct!(0..self.layers.len(), &config.targets) {
            let source = source.at("layers").at(index).at(target.path());
            self.layers[index].projection(target).adapt(&source, config)?;
        }
        Ok(())
    }

    pub fn merge_adapters(&mut self) {
        for (index, target) in iproduct!(0..self.layers.len(), Projection::ALL) {
            self.layers[index].projection(target).merge();
        }
    }

    /// The hidden states, after the final norm, at the tokens that are read: `[reads, width]`.
    ///
    /// A resumed forest needs each layer's store, and any other none.
    pub fn forward(&self, forest: &Forest, stores: &mut [KeyValueStore<B>]) -> Tensor<B, 2> {
        let forest = &*forest.bucketed::<B>();
        let rotation = self.rotation(forest);
        (0..self.layers.len()).fold(self.embed(forest), |stream, index| {
            self.layer(index, stream, (forest, &rotation), stores.get_mut(index))
        })
    }

    pub fn embed(&self, forest: &Forest) -> Tensor<B, 2> {
        let ids: Vec<usize> = forest.ids.iter().map(|&id| id as usize).collect();
        select_rows(self.embeddings(), &ids).cast(self.precision)
    }

    pub fn rotation(&self, forest: &Forest) -> Rotation<B> {
        self.config.rope.rotation(&forest.ancestry, self.config.layer.head_size, &self.device())
    }

    /// The last layer gives only the tokens that are read, and applies the final norm.
    pub fn layer(
        &self,
        index: usize,
        stream: Tensor<B, 2>,
        (forest, rotation): (&Forest, &Rotation<B>),
        store: Option<&mut KeyValueStore<B>>,
    ) -> Tensor<B, 2> {
        let (head_size, window) = (self.config.layer.head_size, self.config.windows[index]);
        let pattern = AttentionPattern::of(forest, head_size, window);
        let only = (index + 1 == self.layers.len()).then_some(forest.reads.as_slice());
        let output = self.layers[index].forward(stream, rotation, &pattern, only, store);
        if only.is_some() { self.norm.forward(output.cast(DType::F32)) } else { output }
    }
}
