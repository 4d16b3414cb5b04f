//! The one training loop. What it trains, and on what, is a [`Task`]'s business.

mod checkpoint;
mod gradient;
mod metrics;
mod optimizer;

use std::path::Path;
use std::time::Instant;

use burn::module::AutodiffModule;
use prm_core::internal::Forest;
use prm_core::{Sequence, TrainingOps, parameters};
use serde::Serialize;
use serde::de::DeserializeOwned;

use checkpoint::Checkpoints;
pub use checkpoint::State;
pub use gradient::Gradient;
use gradient::{Totals, norm_and_sum};
use metrics::MetricsLog;
use optimizer::Moments;

use crate::distributed::ProcessGroup;
use crate::eval::Figures;
use crate::storage::METRICS;
use crate::{Error, Event, Observer, Recipe, UpdateRecord};

/// A kind of model, with the data that it learns from.
pub trait Task<B: TrainingOps> {
    /// All that trains.
    type Model: AutodiffModule<B>;
    /// Samples that outlive an update, and so go into checkpoints.
    type Rollouts: Default + Serialize + DeserializeOwned;

    /// The updates of the whole run, which the schedule is laid over.
    fn planned_updates(&self) -> usize;

    /// Adds this rank's share of the loss to the update's gradient, a micro-batch at a time.
    fn train_step(
        &mut self,
        model: &Self::Model,
        update: &mut Update<B, Self::Rollouts>,
    ) -> Result<BatchStats, Error>;

    /// The validation figures, for a look during training.
    fn validate(&self, model: &Self::Model, observer: &mut dyn Observer) -> Result<Figures, Error>;
}

/// The update after `state.update`, while it is under way.
pub struct Update<'a, B: TrainingOps, R = ()> {
    /// It may change only in ways that an interrupted update can leave behind.
    pub state: &'a mut State<R>,
    pub gradient: Gradient<B>,
    pub ranks: &'a ProcessGroup,
    pub observer: &'a mut dyn Observer,
    budget: usize,
}

impl<B: TrainingOps, R> Update<'_, B, R> {
    /// This rank's micro-batches, as indices among the examples of the whole update.
    pub fn micro_batches(&self, examples: &[&[Sequence]]) -> Vec<Vec<usize>> {
        if self.ranks.world_size == 1 {
            return Forest::pack(examples, self.budget);
        }
        let hand = Forest::deal(examples, self.ranks.world_size).swap_remove(self.ranks.rank);
        let own = Vec::from_iter(hand.iter().map(|&index| examples[index]));
        let batches = Forest::pack(&own, self.budget).into_iter();
        batches.map(|batch| batch.into_iter().map(|index| hand[index]).collect()).collect()
    }
}

/// What an update learned from, over all the ranks.
#[derive(Default)]
pub struct BatchStats {
    pub examples: usize,
    pub tokens: usize,
    /// The examples that were too long, by index.
    pub dropped: Vec<usize>,
    pub shortened: Vec<usize>,
    /// What a policy's own samples were like.
    pub samples: Option<Figures>,
}

pub struct Trainer<'a, B: TrainingOps, T: Task<B>> {
    recipe: &'a Recipe,
    ranks: &'a ProcessGroup,
    moments: Moments<B::InnerBackend>,
    pub task: T,
    pub model: T::Model,
    pub state: State<T::Rollouts>,
}

impl<'a, B: TrainingOps, T: Task<B>> Trainer<'a, B, T> {
    /// A trainer at update 0. `model` must be tuned as the recipe says.
    pub fn new(recipe: &'a Recipe, ranks: &'a ProcessGroup, task: T, model: T::Model) -> Self {
        let moments = Moments::zeros_like(&parameters::values(&model));
        Self { recipe, ranks, moments, task, model, state: State::default() }
    }

    /// Frees the model and the optimizer's state.
    pub fn into_task(self) -> T {
        self.task
    }

    /// Where this run stops.
    pub fn last_update(&self) -> usize {
        self.task.planned_updates().min(self.recipe.training.max_updates.unwrap_or(usize::MAX))
    }

    /// Goes on from the folder's newest checkpoint, if any, to the last update.
    pub fn run(&mut self, folder: &Path, observer: &mut dyn Observer) -> Result<(), Error> {
        let checkpoints = Checkpoints { folder: folder.join("checkpoints") };
        if let Some((state, values, moments)) =
            checkpoints.load(&parameters::values(&self.model))?
        {
            tracing::info!("resuming after update {}", state.update);
            self.model = parameters::replace(self.model.clone(), values);
            (self.state, self.moments) = (state, moments);
        }
        let open = || MetricsLog::open(&folder.join(METRICS), self.state.metrics_bytes);
        let mut log = self.ranks.is_main().then(open).transpose()?;
        if self.ranks.all_gather(self.state.update)?.iter().any(|&it| it != self.state.update) {
            return Err(Error::Team("the ranks found different checkpoints under --out".into()));
        }
        let (last, every) = (self.last_update(), self.recipe.training.checkpoint_every);

        let mut saved = self.state.update;
        let trained = observer.during("training", saved..last, |observer| {
            while self.state.update < last {
                let advanced = self.advance(log.as_mut(), observer);
                let update = self.state.update;
                let is_due = match advanced {
                    Ok(()) => update == last || update.is_multiple_of(every),
                    Err(Error::Interrupted | Error::Team(_)) => update > saved,
                    Err(_) => false,
                };
                if is_due && let Some(log) = &log {
                    self.save(&checkpoints, log)?;
                    saved = update;
                }
                advanced?;
            }
            Ok::<_, Error>(())
        });
        if let (Err(Error::NotFinite { .. }), 1..) = (&trained, saved) {
            tracing::info!("the last good checkpoint, of update {saved}, is kept");
        }
        trained.map(|()| self.state.warn_of_long_examples())
    }

    /// Makes the next update and logs it. One whose examples are all too long is passed over.
    fn advance(
        &mut self,
        log: Option<&mut MetricsLog>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (started, budget) = (Instant::now(), self.recipe.training.micro_batch_tokens);
        let (state, ranks, gradient) = (&mut self.state, self.ranks, Gradient::default());
        let mut update = Update { state, gradient, ranks, observer, budget };
        let batch = self.task.train_step(&self.model, &mut update)?;
        let gradient = update.gradient;
        let record = (batch.examples > 0).then(|| self.step(gradient, &batch)).transpose()?;
        let seconds = started.elapsed().as_secs_f64();
        self.state.update += 1;
        self.state.seconds += seconds;
        self.state.dropped.extend(batch.dropped);
        self.state.shortened.extend(batch.shortened);

        let Some(mut record) = record else {
            observer.observe(Event::Advanced(1));
            return Ok(());
        };
        record.seconds = seconds;
        // The update stands even if its validation is interrupted, so its line is always written.
        let every = self.recipe.training.eval_every;
        let is_due =
            ranks.is_main() && every.is_some_and(|every| record.update.is_multiple_of(every));
        let validated = is_due.then(|| self.task.validate(&self.model, observer)).transpose();
        record.validation = validated.as_ref().ok().cloned().flatten();
        log.into_iter().try_for_each(|log| log.append(&record))?;
        observer.observe(Event::Updated(&record));
        validated.map(drop)
    }

    /// Nothing changes unless this succeeds, so a checkpoint after a failure is still a true one.
    fn step(&mut self, gradient: Gradient<B>, batch: &BatchStats) -> Result<UpdateRecord, Error> {
        let (update, values) = (self.state.update + 1, parameters::values(&self.model));
        let Totals { gradients, norm: gradient_norm, loss } =
            gradient.into_totals(&values, self.ranks)?;
        for (value, what) in [(loss, "loss"), (gradient_norm, "gradient")] {
            value.is_finite().then_some(()).ok_or(Error::NotFinite { update, what })?;
        }

        let optimizer = &self.recipe.optimizer;
        let rate = optimizer.rate_at(update, self.task.planned_updates());
        let values = optimizer.step(&values, (gradients, gradient_norm), rate, &mut self.moments);
        self.model = parameters::replace(self.model.clone(), values);
        Ok(UpdateRecord {
            update,
            loss,
            rate,
            gradient_norm,
            examples: batch.examples,
            tokens: batch.tokens,
            seconds: 0.0,
            samples: batch.samples.clone(),
            validation: None,
        })
    }

    fn save(&mut self, checkpoints: &Checkpoints, log: &MetricsLog) -> Result<(), Error> {
        let (update, values) = (self.state.update, parameters::values(&self.model));
        if !norm_and_sum(&values, Vec::new()).0.is_finite() {
            return Err(Error::NotFinite { update, what: "norm of the weights" });
        }
        self.state.metrics_bytes = log.sync()?;
        checkpoints.save(&self.state, &values, &self.moments)
    }
}
