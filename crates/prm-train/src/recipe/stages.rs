//! Earlier stages, and the keys by which a recipe names their outputs or other files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Backbone, Data, Method, Model, Optimizer, Recipe, Training};
use crate::Error;
use crate::hub::is_hub_url;
use crate::label::Labelling;
use crate::policy::split_name;

/// A run whose output a later one uses.
///
/// A stage's `name` stands for its output in any later key that takes a model or a data file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "a recipe has a handful")]
pub enum Stage {
    /// Trains the same model on the same data in another way.
    #[non_exhaustive]
    WarmUp {
        /// What is minimised.
        objective: Method,
        /// AdamW and its schedule.
        #[serde(default)]
        optimizer: Optimizer,
        /// How long it lasts, and in what batches.
        #[serde(default)]
        training: Training,
    },
    /// Trains another model: a student, a policy or a reward model.
    #[non_exhaustive]
    Train {
        /// Letters, digits, `-` and `_`.
        name: String,
        /// The model, and which of its parameters train.
        #[serde(default)]
        model: Model,
        /// What it trains and is validated on.
        data: Data,
        /// What is minimised.
        objective: Method,
        /// AdamW and its schedule.
        #[serde(default)]
        optimizer: Optimizer,
        /// How long it lasts, and in what batches.
        #[serde(default)]
        training: Training,
    },
    /// Labels solutions by rollouts.
    #[non_exhaustive]
    Label {
        /// Letters, digits, `-` and `_`.
        name: String,
        /// The problems: the files under `train`, or so many `generated` by the task.
        data: Data,
        /// Those that are rolled out, as `prm label` takes them.
        policies: Vec<String>,
        /// The method.
        #[serde(default)]
        labelling: Labelling,
    },
}

/// Gives the place of a model or a file, for what the recipe calls it.
type Rename<'a> = dyn FnMut(&Path) -> Result<PathBuf, Error> + 'a;

impl Stage {
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::WarmUp { .. } => None,
            Self::Train { name, .. } | Self::Label { name, .. } => Some(name),
        }
    }

    pub(crate) fn is_warm_up(&self) -> bool {
        matches!(self, Self::WarmUp { .. })
    }

    pub(crate) fn rename_inputs(&mut self, rename: &mut Rename) -> Result<(), Error> {
        match self {
            Self::WarmUp { .. } => Ok(()),
            Self::Train { model, data, objective, .. } => {
                rename_run(model, data, objective, rename)
            }
            Self::Label { data, policies, labelling, .. } => {
                labelling.judge_prompt =
                    labelling.judge_prompt.as_deref().map(&mut *rename).transpose()?;
                if let Some(name) = &mut labelling.judge {
                    *name = rename(Path::new(name))?.display().to_string();
                }
                for spec in policies {
                    let (name, given) = split_name(spec);
                    let place = rename(Path::new(given))?;
                    if place != Path::new(given) {
                        // A stage's name stays the student's.
                        let name = name.or((!given.contains(['/', '\\', '.'])).then_some(given));
                        let name = name.map(|name| format!("{name}=")).unwrap_or_default();
                        *spec = format!("{name}{}", place.display());
                    }
                }
                rename_files(data, rename)
            }
        }
    }
}

impl Recipe {
    /// The stage of this name, and its number from 1.
    pub(crate) fn stage_named(&self, name: &Path) -> Option<(usize, &Stage)> {
        (1..).zip(&self.stages).find(|(_, stage)| stage.name().map(Path::new) == Some(name))
    }

    /// Passes each model and file that the last run takes through `rename`.
    pub(crate) fn rename_inputs(&mut self, rename: &mut Rename) -> Result<(), Error> {
        rename_run(&mut self.model, &mut self.data, &mut self.objective, rename)
    }

    /// So that the recipe in a run's folder works from anywhere.
    pub(crate) fn with_absolute_paths(mut self) -> Result<Self, Error> {
        let original = self.clone();
        let mut absolute = |name: &Path| {
            let is_elsewhere = name == "-" || is_hub_url(&name.to_string_lossy()) || !name.exists();
            if is_elsewhere || original.stage_named(name).is_some() {
                return Ok(name.to_owned());
            }
            Ok(std::path::absolute(name)?)
        };
        self.stages.iter_mut().try_for_each(|stage| stage.rename_inputs(&mut absolute))?;
        self.rename_inputs(&mut absolute).map(|()| self)
    }
}

fn rename_run(
    model: &mut Model,
    data: &mut Data,
    objective: &mut Method,
    rename: &mut Rename,
) -> Result<(), Error> {
    let mut models = Vec::new();
    if let Backbone::Pretrained(name) = &mut model.backbone {
        models.push(name);
    }
    if let Method::Grpo(grpo) = objective {
        models.extend(grpo.reward_model.iter_mut().chain(&mut grpo.reward_reference));
        grpo.judge_prompt = grpo.judge_prompt.as_deref().map(&mut *rename).transpose()?;
    }
    for name in models {
        *name = rename(Path::new(name))?.display().to_string();
    }
    rename_files(data, rename)
}

fn rename_files(data: &mut Data, rename: &mut Rename) -> Result<(), Error> {
    let Data { train, eval, exclude, read, .. } = data;
    for path in train.iter_mut().chain(eval).chain(exclude).chain(&mut read.answers) {
        *path = rename(path)?;
    }
    Ok(())
}
