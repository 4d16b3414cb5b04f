//! The JSON files of a model folder.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ModelError;

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, ModelError> {
    let text = fs_err::read_to_string(path)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| ModelError::file(path, cause))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), ModelError> {
    let text =
        serde_json::to_string_pretty(value).map_err(|cause| ModelError::file(path, cause))?;
    Ok(fs_err::write(path, text + "\n")?)
}
