//! The keys of `prm.json` that say how a model was trained.

use prm_data::Splitter;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Error;
use crate::hub::locate_metadata;

/// A model of format version 1, or from elsewhere, has neither.
#[derive(Deserialize)]
pub struct Provenance {
    pub split: Option<Splitter>,
    /// The objective's name in a recipe.
    pub objective: Option<String>,
}

impl Provenance {
    pub fn of(metadata: &Map<String, Value>) -> Result<Self, Error> {
        Self::deserialize(metadata)
            .map_err(|cause| Error::Unusable(format!("the model's prm.json: {cause}")))
    }
}

/// The splitter that a model was trained with, if any. This does not load its weights.
pub fn stored_splitter(model: &str) -> Result<Option<Splitter>, Error> {
    if model.starts_with(super::JUDGE) {
        return Ok(None);
    }
    Ok(Provenance::of(&locate_metadata(model)?)?.split)
}
