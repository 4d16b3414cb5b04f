//! A training run from end to end: earlier stages, data, the learner, and what is written after.

mod estimate;
mod policy;
mod reward;
mod stages;

use std::any::Any;
use std::path::Path;

use prm_core::internal::Job;
use prm_core::{Device, TrainingOps};

pub use estimate::estimate_memory;

use crate::corpus::{Corpus, Rows};
use crate::objective::{Loss, Method, Objective};
use crate::recipe::Backbone;
use crate::run::RunFolder;
use crate::team::{Membership, Team};
use crate::{Error, Observer, Recipe, Summary, stored_splitter};

/// What to do if the output is there already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Refuse it.
    #[default]
    Fresh,
    /// Go on from what was saved last, or from the start if nothing was.
    Resume,
}

/// Where and how a run goes. It changes the result only through rounding.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrainOptions {
    /// What to do if the run's folder is there already.
    pub start: Start,
    /// Where the model runs.
    pub device: Device,
    /// For a run that several processes share. Only rank 0's summary has validation figures.
    pub membership: Option<Membership>,
}

/// Trains as the recipe says, in the folder `out`.
///
/// On one machine and device, a resumed run ends at the same weights as an unbroken one.
pub fn train(
    recipe: &Recipe,
    out: &Path,
    options: &TrainOptions,
    observer: &mut dyn Observer,
) -> Result<Summary, Error> {
    launch(recipe, &(), out, options, observer)
}

/// As [`train`], with an objective of your own. The recipe's must be [`Method::Custom`].
pub fn train_with(
    objective: impl Objective + 'static,
    recipe: &Recipe,
    out: &Path,
    options: &TrainOptions,
    observer: &mut dyn Observer,
) -> Result<Summary, Error> {
    /// Only the loss is compiled anew for the caller's type, and not the whole loop.
    struct Erase<O>(O);
    impl<O: Objective + 'static> Job for Erase<O> {
        type Output = Box<dyn Any>;
        fn run<B: TrainingOps>(self, _: B::Device) -> Self::Output {
            Box::new(Box::new(self.0) as Box<dyn Loss<B>>)
        }
    }
    if !matches!(recipe.objective, Method::Custom(_)) {
        return Err(Error::Recipe("set the recipe's objective to Custom(\"its name\")".into()));
    }
    objective.validate()?;
    launch(recipe, &*options.device.run(Erase(objective))?, out, options, observer)
}

fn launch(
    recipe: &Recipe,
    custom: &dyn Any,
    out: &Path,
    &TrainOptions { start, device, ref membership }: &TrainOptions,
    observer: &mut dyn Observer,
) -> Result<Summary, Error> {
    recipe.validate()?;
    let recipe = recipe.clone().with_absolute_paths()?;
    let team = &Team::join(membership.as_ref())?;
    let mut folder = RunFolder::new(out, &recipe, start, team)?;
    let (data, model) = (&recipe.data, &recipe.model);
    let is_from_files = data.train.iter().any(|path| recipe.stage_named(path).is_none());
    if matches!(model.backbone, Backbone::Random(_)) && is_from_files {
        tracing::warn!(
            "random weights will not learn real mathematics; pass --backbone, or use lca-lora.ron or lca-frozen.ron"
        );
    }
    let recipe = team.leader_first(|| stages::resolve(recipe, &mut folder, device, observer))?;
    device.run(Run { recipe, custom, folder, device, team, observer })?
}

/// A run whose recipe names no more stages, but for warm-ups.
struct Run<'a> {
    recipe: Recipe,
    /// The caller's own `Box<dyn Loss<B>>`, if there is one.
    custom: &'a dyn Any,
    folder: RunFolder,
    device: Device,
    team: &'a Team,
    observer: &'a mut dyn Observer,
}

impl Job for Run<'_> {
    type Output = Result<Summary, Error>;

    fn run<B: TrainingOps>(mut self, device: B::Device) -> Self::Output {
        let Recipe { model, data, objective, .. } = &mut self.recipe;
        if let (Backbone::Pretrained(name), None) = (&model.backbone, data.read.splitter()?)
            && !objective.trains_policy()
        {
            data.read.split = stored_splitter(name)?;
        }
        let is_grpo = matches!(self.recipe.objective, Method::Grpo(_));
        let rows = if is_grpo { Rows::Problems } else { Rows::Samples };
        let corpus = Corpus::load(&self.recipe.data, rows, self.recipe.seed)?;
        if self.recipe.objective.trains_policy() {
            self.train_policy::<B>(corpus, &device)
        } else {
            self.train_reward_model::<B>(corpus, &device)
        }
    }
}
