//! Checkpoints: the trained parameters, AdamW's moments, and how far the run has come.

use std::collections::BTreeSet;
use std::path::PathBuf;

use burn::prelude::Backend;
use prm_core::internal::{read_tensors, write_tensors};
use prm_core::parameters::Named;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::optimizer::Moments;
use crate::Error;
use crate::storage::{json_line, read_versioned, verify, write_folder};

const VERSION: u32 = 1;
const STATE: &str = "state.json";
const TENSORS: [&str; 3] =
    ["parameters.safetensors", "first_moments.safetensors", "second_moments.safetensors"];
/// One more than the newest, in case that one is damaged later.
const KEPT: usize = 2;

/// How far a run has come.
#[derive(Default, Serialize, Deserialize)]
pub struct State<R> {
    /// The last finished update.
    pub update: usize,
    pub seconds: f64,
    /// The size of `metrics.jsonl` after that update.
    pub metrics_bytes: u64,
    /// The examples that were too long, by index.
    pub dropped: BTreeSet<usize>,
    pub shortened: BTreeSet<usize>,
    /// The examples of each curriculum stage that has begun.
    pub curriculum: Vec<Vec<usize>>,
    /// The samples that the next update learns from, if they are not fresh ones.
    #[serde(rename = "experience")]
    pub rollouts: Option<R>,
}

impl<R> State<R> {
    pub(super) fn warn_of_long_examples(&self) {
        for (examples, fate) in
            [(&self.dropped, "dropped"), (&self.shortened, "cut to whole steps")]
        {
            if let count @ 1.. = examples.len() {
                tracing::warn!(
                    "{count} examples were over the token limit and {fate}; --max-tokens sets it"
                );
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StateFile<S> {
    format_version: u32,
    optimizer_steps: usize,
    state: S,
}

/// The state, the trained parameters and their moments.
pub type Checkpoint<B, R> = (State<R>, Named<B>, Moments<B>);

pub struct Checkpoints {
    pub folder: PathBuf,
}

impl Checkpoints {
    pub fn save<B: Backend>(
        &self,
        state: &State<impl Serialize>,
        values: &Named<B>,
        moments: &Moments<B>,
    ) -> Result<(), Error> {
        write_folder(&self.folder.join(format!("update-{:08}", state.update)), |folder| {
            for (file, tensors) in
                TENSORS.into_iter().zip([values, &moments.first, &moments.second])
            {
                write_tensors(&folder.join(file), tensors)?;
            }
            let file = StateFile { format_version: VERSION, optimizer_steps: moments.steps, state };
            Ok(fs_err::write(folder.join(STATE), json_line(&file)?)?)
        })?;
        for old in self.list()?.iter().rev().skip(KEPT) {
            fs_err::remove_dir_all(old)?;
        }
        Ok(())
    }

    /// The newest checkpoint, whose tensors must have the names and sizes of `like`.
    pub fn load<B: Backend, R: DeserializeOwned>(
        &self,
        like: &Named<B>,
    ) -> Result<Option<Checkpoint<B, R>>, Error> {
        let Some(folder) = self.list()?.pop() else {
            return Ok(None);
        };
        let damaged = |error: Error| match error {
            Error::Newer(_) => error,
            _ => Error::Unusable(format!(
                "{}\n  delete {} to resume from an earlier point",
                error.to_string().lines().next().unwrap_or_default(),
                folder.display()
            )),
        };
        let file: StateFile<_> = read_versioned(&folder.join(STATE), VERSION).map_err(damaged)?;
        verify(&folder).map_err(damaged)?;
        let [values, first, second] = TENSORS.map(|name| {
            read_tensors(&folder.join(name), like).map_err(|error| damaged(error.into()))
        });
        Ok(Some((
            file.state,
            values?,
            Moments { steps: file.optimizer_steps, first: first?, second: second? },
        )))
    }

    /// Oldest first.
    fn list(&self) -> Result<Vec<PathBuf>, Error> {
        let mut found = Vec::new();
        if !self.folder.exists() {
            return Ok(found);
        }
        for entry in fs_err::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("update-") {
                found.push(entry.path());
            }
        }
        found.sort();
        Ok(found)
    }
}
