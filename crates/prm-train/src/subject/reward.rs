//! A reward model under one of the objectives.

use burn::module::{AutodiffModule, Module, Param};
use burn::prelude::{Backend, Tensor};
use itertools::Itertools;
use prm_core::internal::{RewardModel, Rewind};
use prm_core::{TrainingOps, parameters};

use super::feed::Feed;
use super::sampler::Sampler;
use crate::learner::{Lesson, Subject, Update};
use crate::objective::{Batch, Example, Loss};
use crate::recipe::Tuning;
use crate::validation::{Figures, Validation};
use crate::vector_cache::{self, VectorCache};
use crate::{Error, Observer, Recipe, Scorer, ScorerOptions};

/// All that trains: the model, and the objective's own matrices.
#[derive(Module, Debug)]
pub struct Trainee<B: Backend> {
    pub model: RewardModel<B>,
    objective: Vec<Param<Tensor<B, 2>>>,
}

pub struct Reward<'a, B: TrainingOps> {
    pub(super) recipe: &'a Recipe,
    pub(super) objective: &'a dyn Loss<B>,
    pub(super) feed: Feed<'a>,
    pub(super) cache: Option<VectorCache>,
    /// A curriculum stage, and its examples.
    pub(super) sampler: Option<(usize, Sampler)>,
    validation: &'a Validation,
}

impl<'a, B: TrainingOps> Reward<'a, B> {
    pub fn new(
        recipe: &'a Recipe,
        objective: &'a dyn Loss<B>,
        model: RewardModel<B>,
        (examples, validation): (&'a [Example], &'a Validation),
    ) -> Result<(Self, Trainee<B>), Error> {
        if objective.curriculum().is_some() && !model.head_is_trained() {
            return Err(Error::Recipe(
                "the curriculum ranks pairs by the model's margins, and a fresh head's mean nothing\n  \
                 start from a trained model with --backbone, add a warm-up stage, or set objective.curriculum=None"
                    .into(),
            ));
        }
        let max_tokens = recipe.model.max_tokens.unwrap_or(model.context());
        let feed =
            Feed { examples, plan: objective, tokenizer: model.tokenizer().clone(), max_tokens };
        feed.check_some_fit()?;

        let is_frozen = recipe.model.tuning == Tuning::Frozen;
        let cache = is_frozen.then(|| VectorCache::of(&model, &recipe.model.cache_layers));
        let cache = cache.transpose()?;
        let own =
            (0..).zip(objective.parameters(model.width())).map(|(index, shape): (usize, _)| {
                let (name, deviation) =
                    (format!("objective.{index}"), (3.0 * shape[1] as f32).sqrt());
                parameters::random(&name, shape, deviation.recip(), recipe.seed, &model.device())
            });
        let trainee = Trainee { objective: own.collect(), model };
        Ok((Self { recipe, objective, feed, cache, sampler: None, validation }, trainee))
    }

    /// A scorer for `model` as it stands, with the run's limits and cache.
    pub fn scorer(&self, model: &RewardModel<B>) -> Result<Scorer, Error> {
        let options =
            ScorerOptions { max_tokens: Some(self.feed.max_tokens), ..ScorerOptions::default() };
        Scorer::new(model.valid(), self.cache.clone(), &options)
    }
}

impl<B: TrainingOps> Subject<B> for Reward<'_, B> {
    type Trainee = Trainee<B>;

    fn planned_updates(&self) -> usize {
        self.recipe.training.planned_updates(self.feed.examples.len())
    }

    fn study(&mut self, trainee: &Trainee<B>, update: &mut Update<B>) -> Result<Lesson, Error> {
        let batch = self.next_batch(&trainee.model, update)?;
        let portion = self.feed.encode(&batch)?;
        let count = portion.encoded.iter().map(|example| self.objective.count(example)).sum();
        for indices in update.micro_batches(&portion.sequences()) {
            update.observer.check_stop()?;
            let examples = indices.iter().map(|&index| &portion.encoded[index]);
            let sequences = examples.clone().flat_map(|encoded| &encoded.sequences).collect_vec();
            let (model, activations) = (&trainee.model, self.recipe.training.activations);
            let (readout, rewind) = match self.cache.as_ref() {
                None => model.read_to_train(&sequences, activations),
                frozen => (vector_cache::read(model, frozen, &sequences)?, Rewind::default()),
            };
            let examples = examples.map(|encoded| encoded.example).collect();
            let batch = Batch { examples, readout, parameters: &trainee.objective };
            update.gradient.add(trainee, (self.objective.of(&batch), rewind), count);
        }
        let lengths = portion.sequences().into_iter().flatten().map(|it| it.ids().len());
        let (examples, tokens) = (portion.encoded.len(), lengths.sum());
        let (dropped, shortened) = (portion.dropped, portion.shortened);
        Ok(Lesson { examples, tokens, dropped, shortened, samples: None })
    }

    fn validate(
        &self,
        trainee: &Trainee<B>,
        observer: &mut dyn Observer,
    ) -> Result<Figures, Error> {
        self.validation.quick_figures(&self.scorer(&trainee.model)?, observer)
    }
}
