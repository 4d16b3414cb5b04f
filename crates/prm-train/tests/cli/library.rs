//! The library, as a program of its own would use it.

use prm_train::burn::prelude::Tensor;
use prm_train::objective::{Batch, Example, Method, Objective, Plan, Supervision};
use prm_train::prm_core::TrainingOps;
use prm_train::prm_data::Dataset;
use prm_train::{Device, Error, Recipe, Scorer, ScorerOptions, TrainOptions, train_with};

use crate::scratch::{Scratch, assert_close};

/// Draws every last logit to 2.
struct TowardsTwo;

impl Plan for TowardsTwo {
    fn supervision(&self) -> Supervision {
        Supervision::Outcomes
    }

    fn examples(&self, data: Dataset, _seed: u64) -> Result<Vec<Example>, Error> {
        Example::with_outcomes(data)
    }
}

impl Objective for TowardsTwo {
    fn loss<B: TrainingOps>(&self, batch: &Batch<B>) -> Tensor<B, 1> {
        (batch.readout.last() - 2.0).square().sum()
    }
}

#[test]
fn a_programs_own_objective_trains_a_model_that_scores_anywhere() {
    let scratch = Scratch::new();
    let mut recipe = Recipe::load(&scratch.path("tiny.ron")).unwrap();
    (recipe.objective, recipe.training.updates) = (Method::Custom("two".into()), Some(80));
    let (mut training, mut scoring) = (TrainOptions::default(), ScorerOptions::default());
    (training.device, scoring.device) = (Device::Cpu, Device::Cpu);
    train_with(TowardsTwo, &recipe, &scratch.path("run"), &training, &mut ()).unwrap();

    let scorer = Scorer::load(scratch.path("run").to_str().unwrap(), &scoring).unwrap();
    let scores = scorer.score_steps("Start with 1 then + 1 then + 1", &["1 + 1 = 2", "2 + 1 = 3"]);
    assert_close(&[scores.unwrap().step_logits[1].into()], &[2.0], 0.2);
    scratch.fails("train --recipe run/recipe.ron --out again", 1, &["the program that defines it"]);
}
