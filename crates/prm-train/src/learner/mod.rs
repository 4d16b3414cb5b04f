//! The one training loop. What it trains, and on what, is a [`Subject`]'s business.

mod checkpoint;
mod gradient;
mod optimizer;

use std::time::Instant;

use burn::module::AutodiffModule;
use prm_core::internal::Forest;
use prm_core::{Sequence, TrainingOps, parameters};

use checkpoint::Checkpoints;
pub use checkpoint::State;
pub use gradient::Gradient;
use gradient::{Totals, norm_and_sum};
use optimizer::Moments;

use crate::run::{METRICS, MetricsLog, RunFolder};
use crate::team::Team;
use crate::validation::Figures;
use crate::{Error, Event, Observer, Recipe, UpdateRecord};

/// A kind of model, with the data that it learns from.
pub trait Subject<B: TrainingOps> {
    /// All that trains.
    type Trainee: AutodiffModule<B>;

    /// The updates of the whole run, which the schedule is laid over.
    fn planned_updates(&self) -> usize;

    /// Adds this rank's share of the loss to the update's gradient, a micro-batch at a time.
    fn study(&mut self, trainee: &Self::Trainee, update: &mut Update<B>) -> Result<Lesson, Error>;

    /// The validation figures, for a look during training.
    fn validate(
        &self,
        trainee: &Self::Trainee,
        observer: &mut dyn Observer,
    ) -> Result<Figures, Error>;
}

/// The update after `state.update`, while it is under way.
pub struct Update<'a, B: TrainingOps> {
    /// It may change only in ways that an interrupted update can leave behind.
    pub state: &'a mut State,
    pub gradient: Gradient<B>,
    pub team: &'a Team,
    pub observer: &'a mut dyn Observer,
    budget: usize,
}

impl<B: TrainingOps> Update<'_, B> {
    /// This rank's micro-batches, as indices among the examples of the whole update.
    pub fn micro_batches(&self, examples: &[&[Sequence]]) -> Vec<Vec<usize>> {
        if self.team.size == 1 {
            return Forest::pack(examples, self.budget);
        }
        let hand = Forest::deal(examples, self.team.size).swap_remove(self.team.rank);
        let own = Vec::from_iter(hand.iter().map(|&index| examples[index]));
        let batches = Forest::pack(&own, self.budget).into_iter();
        batches.map(|batch| batch.into_iter().map(|index| hand[index]).collect()).collect()
    }
}

/// What an update learned from, over all the ranks.
#[derive(Default)]
pub struct Lesson {
    pub examples: usize,
    pub tokens: usize,
    /// The examples that were too long, by index.
    pub dropped: Vec<usize>,
    pub shortened: Vec<usize>,
    /// What a policy's own samples were like.
    pub samples: Option<Figures>,
}

pub struct Learner<'a, B: TrainingOps, S: Subject<B>> {
    recipe: &'a Recipe,
    team: &'a Team,
    moments: Moments<B::InnerBackend>,
    pub subject: S,
    pub trainee: S::Trainee,
    pub state: State,
}

impl<'a, B: TrainingOps, S: Subject<B>> Learner<'a, B, S> {
    /// A learner at update 0. `trainee` must be tuned as the recipe says.
    pub fn new(recipe: &'a Recipe, team: &'a Team, subject: S, trainee: S::Trainee) -> Self {
        let moments = Moments::zeros_like(&parameters::values(&trainee));
        Self { recipe, team, moments, subject, trainee, state: State::default() }
    }

    /// Frees the trainee and the optimizer's state.
    pub fn into_subject(self) -> S {
        self.subject
    }

    /// Where this run stops.
    pub fn last_update(&self) -> usize {
        self.subject.planned_updates().min(self.recipe.training.max_updates.unwrap_or(usize::MAX))
    }

    /// Goes on from the folder's newest checkpoint, if any, to the last update.
    pub fn run(&mut self, folder: &RunFolder, observer: &mut dyn Observer) -> Result<(), Error> {
        let checkpoints = Checkpoints { folder: folder.join("checkpoints") };
        if let Some((state, values, moments)) =
            checkpoints.load(&parameters::values(&self.trainee))?
        {
            tracing::info!("resuming after update {}", state.update);
            self.trainee = parameters::replace(self.trainee.clone(), values);
            (self.state, self.moments) = (state, moments);
        }
        let open = || MetricsLog::open(&folder.join(METRICS), self.state.metrics_bytes);
        let mut log = self.team.leads().then(open).transpose()?;
        if self.team.gather(self.state.update)?.iter().any(|&it| it != self.state.update) {
            return Err(Error::Team("the ranks found different checkpoints under --out".into()));
        }
        let (last, every) = (self.last_update(), self.recipe.training.checkpoint_every);

        observer.during("training", self.state.update..last, |observer| {
            let mut saved = self.state.update;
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
        })?;
        self.state.warn_of_long_examples();
        Ok(())
    }

    /// Makes the next update and logs it. One whose examples are all too long is passed over.
    fn advance(
        &mut self,
        log: Option<&mut MetricsLog>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (started, budget) = (Instant::now(), self.recipe.training.micro_batch_tokens);
        let (state, team, gradient) = (&mut self.state, self.team, Gradient::default());
        let mut update = Update { state, gradient, team, observer, budget };
        let lesson = self.subject.study(&self.trainee, &mut update)?;
        let gradient = update.gradient;
        let record = (lesson.examples > 0).then(|| self.step(gradient, &lesson)).transpose()?;
        let seconds = started.elapsed().as_secs_f64();
        self.state.update += 1;
        self.state.seconds += seconds;
        self.state.dropped.extend(lesson.dropped);
        self.state.shortened.extend(lesson.shortened);

        let Some(mut record) = record else {
            observer.observe(Event::Advanced(1));
            return Ok(());
        };
        record.seconds = seconds;
        // The update stands even if its validation is interrupted, so its line is always written.
        let every = self.recipe.training.eval_every;
        let is_due = team.leads() && every.is_some_and(|every| record.update.is_multiple_of(every));
        let validated = is_due.then(|| self.subject.validate(&self.trainee, observer)).transpose();
        record.validation = validated.as_ref().ok().cloned().flatten();
        log.into_iter().try_for_each(|log| log.append(&record))?;
        observer.observe(Event::Updated(&record));
        validated.map(drop)
    }

    /// Nothing changes unless this succeeds, so a checkpoint after a failure is still a true one.
    fn step(&mut self, gradient: Gradient<B>, lesson: &Lesson) -> Result<UpdateRecord, Error> {
        let (update, values) = (self.state.update + 1, parameters::values(&self.trainee));
        let Totals { gradients, norm: gradient_norm, loss } =
            gradient.into_totals(&values, self.team)?;
        for (value, what) in [(loss, "loss"), (gradient_norm, "gradient")] {
            value.is_finite().then_some(()).ok_or(Error::NotFinite { update, what })?;
        }

        let optimizer = &self.recipe.optimizer;
        let rate = optimizer.rate_at(update, self.subject.planned_updates());
        let values = optimizer.step(&values, (gradients, gradient_norm), rate, &mut self.moments);
        self.trainee = parameters::replace(self.trainee.clone(), values);
        Ok(UpdateRecord {
            update,
            loss,
            rate,
            gradient_norm,
            examples: lesson.examples,
            tokens: lesson.tokens,
            seconds: 0.0,
            samples: lesson.samples.clone(),
            validation: None,
        })
    }

    fn save(&mut self, checkpoints: &Checkpoints, log: &MetricsLog) -> Result<(), Error> {
        let (update, values) = (self.state.update, parameters::values(&self.trainee));
        if !norm_and_sum(&values, Vec::new()).0.is_finite() {
            return Err(Error::NotFinite { update, what: "norm of the weights" });
        }
        self.state.metrics_bytes = log.sync()?;
        checkpoints.save(&self.state, &values, &self.moments)
    }
}
