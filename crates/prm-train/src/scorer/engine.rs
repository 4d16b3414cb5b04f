//! A reward model with its backend's type erased, so that a `Scorer` names none.

use prm_core::internal::{PrefixCache, RewardModel};
use prm_core::{FusedOps, Sequence};

use crate::Error;
use crate::vector_cache::{self, VectorCache};

/// A model on some backend.
pub trait Engine: Send {
    /// Each sequence's logits: the problem's, then the steps'.
    fn forward(&mut self, sequences: &[&Sequence]) -> Result<Vec<Vec<f32>>, Error>;

    fn fingerprint(&self) -> u128;
}

pub struct OnBackend<B: FusedOps> {
    pub model: RewardModel<B>,
    pub vectors: Option<VectorCache>,
    pub prefixes: Option<PrefixCache<B>>,
}

impl<B: FusedOps> Engine for OnBackend<B> {
    fn forward(&mut self, sequences: &[&Sequence]) -> Result<Vec<Vec<f32>>, Error> {
        let readout = match &mut self.prefixes {
            Some(prefixes) => self.model.read_cached(prefixes, sequences),
            None => vector_cache::read(&self.model, self.vectors.as_ref(), sequences)?,
        };
        Ok(readout.into_logits())
    }

    fn fingerprint(&self) -> u128 {
        self.model.fingerprint()
    }
}
