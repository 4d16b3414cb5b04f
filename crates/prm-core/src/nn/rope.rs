//! The angles of the rotary embedding.

use std::f32::consts::TAU;

use burn::prelude::Backend;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ops::Rotation;
use crate::tensors::from_values;
use crate::tree::TreeMask;

/// Pair `i` of a head turns by `position · theta^(−2i / head_size)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rope {
    pub theta: f32,
    pub scaling: Option<Llama3Scaling>,
}

/// Llama 3 slows the low frequencies by `factor`, keeps the high ones, and blends those between.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Llama3Scaling {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Llama3Scaling {
    fn apply(self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings / (TAU / frequency);
        let kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor);
        let kept = kept.clamp(0.0, 1.0);
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }
}

impl Rope {
    pub const DEFAULT: Self = Self { theta: 10_000.0, scaling: None };

    /// Each token's rotation. Angles are rounded to `f32` as the models were trained with them.
    pub fn rotation<B: Backend>(
        self,
        mask: &TreeMask,
        head_size: usize,
        device: &B::Device,
    ) -> Rotation<B> {
        let half = head_size / 2;
        let frequencies: Vec<f32> = (0..half)
            .map(|i| 1.0 / self.theta.powf(i as f32 / half as f32))
            .map(|frequency| self.scaling.map_or(frequency, |scaling| scaling.apply(frequency)))
            .collect();
        let depths = mask.queries().map(|token| mask.depth(token));
        let distinct = depths.clone().sorted_unstable().dedup().collect_vec();
        let rows = depths.map(|depth| distinct.partition_point(|&it| it < depth)).collect_vec();
        let (sin, cos): (Vec<f32>, Vec<f32>) = (distinct.iter())
            .flat_map(|&depth| {
                frequencies.iter().map(move |frequency| (depth as f32 * frequency).sin_cos())
            })
            .unzip();
        let by_token = |table: &[f32]| {
            let rows: Vec<_> = rows.iter().map(|row| &table[row * half..][..half]).collect();
            from_values(rows.concat(), [rows.len(), half], device)
        };
        Rotation { cos: by_token(&cos), sin: by_token(&sin) }
    }
}
