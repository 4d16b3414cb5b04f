//! A policy that learns to write the solutions that it is shown.

use burn::module::AutodiffModule;
use itertools::Itertools;
use prm_core::TrainingOps;
use prm_core::internal::LanguageModel;
use prm_data::Solution;
use rayon::prelude::*;

use super::Exam;
use super::sampler::Sampler;
use crate::learner::{Lesson, Subject, Update};
use crate::validation::Figures;
use crate::{Error, Observer, Recipe};

pub struct Imitation<'a> {
    recipe: &'a Recipe,
    solutions: &'a [Solution],
    sampler: Sampler,
    exam: &'a Exam<'a>,
}

impl<'a> Imitation<'a> {
    /// There must be a solution, and each must have a step.
    pub fn new(recipe: &'a Recipe, solutions: &'a [Solution], exam: &'a Exam) -> Self {
        let problems = solutions.iter().map(|solution| solution.problem.as_str()).enumerate();
        Self {
            recipe,
            solutions,
            sampler: Sampler::new(problems, &recipe.training, recipe.seed),
            exam,
        }
    }
}

impl<B: TrainingOps> Subject<B> for Imitation<'_> {
    type Trainee = LanguageModel<B>;

    fn planned_updates(&self) -> usize {
        self.recipe.training.planned_updates(self.solutions.len())
    }

    fn study(&mut self, model: &LanguageModel<B>, update: &mut Update<B>) -> Result<Lesson, Error> {
        let (solutions, tokenizer) = (self.solutions, model.tokenizer());
        let encoded = self.sampler.batch(update.state.update).par_iter().map(|&index| {
            Ok((index, tokenizer.encode(&solutions[index].problem, &solutions[index].steps)?))
        });
        let limit = self.recipe.model.max_tokens.unwrap_or(model.context());
        let (kept, dropped): (Vec<_>, Vec<_>) = (encoded.collect::<Result<Vec<_>, Error>>()?)
            .into_iter()
            .partition(|(_, it)| it.ids().len() <= limit && !it.reads().is_empty());

        let replies = kept.iter().map(|(_, reply)| std::slice::from_ref(reply)).collect_vec();
        let count = kept.iter().map(|(_, reply)| reply.reads().len()).sum();
        for batch in update.micro_batches(&replies) {
            update.observer.check_stop()?;
            let replies = batch.into_iter().map(|index| &kept[index].1).collect_vec();
            let how = (1.0, self.recipe.training.activations);
            update.gradient.add(
                model,
                model.loss(&replies, how, |_, likelihoods| -likelihoods.sum()),
                count,
            );
        }
        Ok(Lesson {
            examples: kept.len(),
            tokens: kept.iter().map(|(_, reply)| reply.ids().len()).sum(),
            dropped: dropped.into_iter().map(|(index, _)| index).collect(),
            ..Lesson::default()
        })
    }

    fn validate(
        &self,
        model: &Self::Trainee,
        observer: &mut dyn Observer,
    ) -> Result<Figures, Error> {
        Ok(self.exam.sit(model.valid(), observer)?.0)
    }
}
