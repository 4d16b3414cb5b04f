//! What a finished run leaves: its summary, and its validation solutions with their scores.

use std::path::Path;

use prm_core::Threshold;
use prm_data::metrics::{Scores, read_scores};
use prm_data::{Grading, ReadOptions, Reader, Solution};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::storage::{METRICS, RECIPE, SUMMARY, VALIDATION, read_versioned};
use crate::trainer::State;
use crate::{Error, Recipe, UpdateRecord};

/// `summary.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The version of the run folder's format.
    pub format_version: u32,
    /// The last update.
    pub updates: usize,
    /// The updates of the whole run, which are more if `max_updates` stopped it.
    pub planned_updates: usize,
    /// The examples that the objective made of the data.
    pub examples: usize,
    /// Those that came up and were dropped, as too long.
    pub dropped_too_long: usize,
    /// Those that came up and lost their last steps, as too long.
    pub shortened: usize,
    /// The time spent on updates.
    pub seconds: f64,
    /// The model's threshold, at which `after` was measured. A policy has none.
    pub threshold: Option<Threshold>,
    /// Whether that was chosen on the validation data itself, which flatters `after`.
    pub threshold_chosen_on_validation: bool,
    /// The validation figures of the model that training started from, under `prm eval`'s keys.
    pub before: Map<String, Value>,
    /// Those of the trained model.
    pub after: Map<String, Value>,
}

impl Summary {
    pub(crate) const VERSION: u32 = 2;

    /// With no threshold and no figures.
    pub(crate) fn of<R>(state: &State<R>, planned_updates: usize, examples: usize) -> Self {
        Self {
            format_version: Self::VERSION,
            updates: state.update,
            planned_updates,
            examples,
            dropped_too_long: state.dropped.len(),
            shortened: state.shortened.len(),
            seconds: state.seconds,
            threshold: None,
            threshold_chosen_on_validation: false,
            before: Map::new(),
            after: Map::new(),
        }
    }
}

/// A line of `validation.jsonl`: a held-out solution with the trained model's scores.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ScoredSolution {
    /// The solution, with its labels.
    #[serde(flatten)]
    pub solution: Solution,
    /// `None` if it could not be scored.
    #[serde(flatten, serialize_with = "scores_or_error")]
    pub scores: Scores,
}

fn scores_or_error<S: serde::Serializer>(
    scores: &Scores,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match scores {
        Some(scores) => serializer.collect_map([("step_scores", scores)]),
        None => serializer.collect_map([("error", "not scored")]),
    }
}

/// What a finished run left in its folder, but for the weights.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunRecord {
    /// Its recipe.
    pub recipe: Recipe,
    /// Its summary.
    pub summary: Summary,
    /// Its updates, in order.
    pub updates: Vec<UpdateRecord>,
    /// Its validation solutions, scored.
    pub validation: Vec<ScoredSolution>,
}

impl RunRecord {
    /// Reads a run's folder.
    pub fn read(folder: &Path) -> Result<Self, Error> {
        if !folder.join(SUMMARY).exists() {
            return Err(Error::run(
                folder,
                format!("has no {SUMMARY}, so it is not a finished run"),
            ));
        }
        let metrics = fs_err::read_to_string(folder.join(METRICS))?;
        let updates: Result<_, _> =
            serde_json::Deserializer::from_str(&metrics).into_iter().collect();
        Ok(Self {
            recipe: Recipe::load(&folder.join(RECIPE))?,
            summary: read_versioned(&folder.join(SUMMARY), Summary::VERSION)?,
            updates: updates.map_err(|cause| Error::run(&folder.join(METRICS), cause))?,
            validation: read_validation(&folder.join(VALIDATION))?,
        })
    }
}

fn read_validation(path: &Path) -> Result<Vec<ScoredSolution>, Error> {
    if fs_err::metadata(path)?.len() == 0 {
        return Ok(Vec::new());
    }
    let scores = read_scores(path, &[])?;
    let solutions = Reader::open(path, &ReadOptions::default())?.solutions(Grading::Off);
    solutions
        .zip(scores)
        .map(|(solution, scores)| Ok(ScoredSolution { solution: solution?, scores }))
        .collect()
}
