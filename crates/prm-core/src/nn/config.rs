//! The sizes and switches of a decoder.

use serde::Serialize;

use super::{Projection, Rope};

/// More than any model has. It keeps a mistyped size from asking for endless memory.
pub const LARGEST_SIZE: usize = 1 << 17;

/// What all layers of a decoder have in common.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LayerConfig {
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub norm_epsilon: f32,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    pub qk_norm: bool,
}

impl LayerConfig {
    /// A Llama layer with as many key heads as query heads.
    pub fn plain(width: usize, heads: usize, mlp_width: usize) -> Self {
        Self {
            width,
            mlp_width,
            heads,
            key_heads: heads,
            head_size: width / heads.max(1),
            norm_epsilon: 1e-6,
            qkv_bias: false,
            output_bias: false,
            mlp_bias: false,
            qk_norm: false,
        }
    }

    /// A projection's outputs and inputs.
    pub fn shape(&self, projection: Projection) -> [usize; 2] {
        let &Self { width, mlp_width, heads, key_heads, head_size, .. } = self;
        match projection {
            Projection::Query => [heads * head_size, width],
            Projection::Key | Projection::Value => [key_heads * head_size, width],
            Projection::Output => [width, heads * head_size],
            Projection::Gate | Projection::Up => [mlp_width, width],
            Projection::Down => [width, mlp_width],
        }
    }

    /// The rule that the sizes break, if any.
    pub fn fault(&self) -> Option<&'static str> {
        let sizes = [self.width, self.mlp_width, self.heads, self.key_heads, self.head_size];
        if !sizes.iter().all(|size| (1..=LARGEST_SIZE).contains(size)) {
            Some("every size must be from 1 to 131072")
        } else if !self.heads.is_multiple_of(self.key_heads) {
            Some("the heads must be a multiple of the key heads")
        } else if !self.head_size.is_multiple_of(2) {
            Some("a head's size (the width over the heads) must be even")
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DecoderConfig {
    pub vocabulary: usize,
    /// The longest sequence that the model was made for.
    pub context: usize,
    pub layer: LayerConfig,
    /// Each layer's sliding window, if it has one. There are as many layers as entries.
    pub windows: Vec<Option<usize>>,
    pub rope: Rope,
}
