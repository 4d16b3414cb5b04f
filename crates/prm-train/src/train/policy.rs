//! The run of a policy.

use burn::module::AutodiffModule;
use itertools::Itertools;
use prm_core::internal::LanguageModel;
use prm_core::{FusedOps, TrainingOps};
use prm_data::{Problem, Solution};

use super::Run;
use crate::corpus::Corpus;
use crate::hub::locate_policy;
use crate::learner::{Learner, Subject};
use crate::objective::{Grpo, Method};
use crate::recipe::Backbone;
use crate::run::{self, Origin, fingerprint, write_folder};
use crate::subject::{Exam, Imitation, Reinforcement};
use crate::{Error, Question, Recipe, ScoredSolution, Scorer, ScorerOptions, Summary};

impl Run<'_> {
    pub(super) fn train_policy<B: TrainingOps>(
        self,
        corpus: Corpus,
        device: &B::Device,
    ) -> Result<Summary, Error> {
        let recipe = &self.recipe.clone();
        let first = first_policy::<B>(recipe, device)?;
        let mut solutions = corpus.train.into_solutions();
        let held_out = Question::group(corpus.validation.into_solutions());
        let exam = Exam { problems: problems(held_out), sampling: &recipe.sampling };

        if let Method::Grpo(settings) = &recipe.objective {
            let questions = Question::group(solutions);
            let needs_gold = settings.outcome_weight > 0.0;
            let problems =
                problems(if needs_gold { Question::with_gold(questions)? } else { questions });
            let statements = problems.iter().map(|problem| (&problem.problem, &[][..]));
            check_some_fit(recipe, &first, statements)?;
            let scorer = self.reward_model(settings)?;
            let data = (
                problems.len(),
                fingerprint(&(&problems, scorer.as_ref().map(Scorer::fingerprint))),
            );
            let subject =
                Reinforcement::new((recipe, settings), &problems, first.valid(), scorer, &exam);
            return self.teach(subject, first, data, &exam);
        }
        if matches!(&recipe.objective, Method::Imitate(imitate) if imitate.only_right) {
            solutions.retain(|solution| solution.outcome() != Some(false));
            if solutions.is_empty() {
                return Err(Error::Unusable(
                    "every solution is wrong, and only_right is set".into(),
                ));
            }
        }
        check_some_fit(recipe, &first, solutions.iter().map(|it| (&it.problem, &it.steps[..])))?;
        let data = (solutions.len(), fingerprint(&solutions));
        self.teach(Imitation::new(recipe, &solutions, &exam), first, data, &exam)
    }

    fn reward_model(&self, settings: &Grpo) -> Result<Option<Scorer>, Error> {
        let options = ScorerOptions { device: self.device, ..ScorerOptions::default() };
        settings.reward_model.as_ref().map(|name| Scorer::load(name, &options)).transpose()
    }

    fn teach<B: TrainingOps>(
        self,
        subject: impl Subject<B, Trainee = LanguageModel<B>>,
        first: LanguageModel<B>,
        (examples, data): (usize, String),
        exam: &Exam,
    ) -> Result<Summary, Error> {
        let Self { recipe, mut folder, team, observer, .. } = self;
        let planned = subject.planned_updates();
        let trainee = first.clone().tune(&recipe.model.tuning, recipe.seed)?;
        let mut learner = Learner::new(&recipe, team, subject, trainee);
        let origin = Origin::new([data, fingerprint(&exam.problems)], first.fingerprints());
        if let Some(summary) = team.leader_first(|| folder.begin(&origin, learner.last_update()))? {
            return Ok(summary);
        }
        let held_out = exam.problems.len();
        tracing::info!("{examples} examples, {planned} updates, {held_out} validation problems");
        learner.run(&folder, observer)?;
        let summary = Summary::of(&learner.state, planned, examples);
        if !team.leads() {
            return Ok(summary);
        }

        let model = learner.trainee.valid();
        write_folder(&folder.join(run::MODEL), |folder| Ok(model.clone().save(folder)?))?;
        let (after, solutions) = exam.sit(model, observer)?;
        let (before, _) = exam.sit(first.valid(), observer)?;
        let unscored = |solution: Solution| ScoredSolution { solution, scores: None };
        let summary = Summary { before, after, ..summary };
        folder.finish(summary, solutions.into_iter().map(unscored))
    }
}

fn problems(questions: Vec<Question>) -> Vec<Problem> {
    questions.into_iter().map(|question| question.problem).collect_vec()
}

/// The policy before the first update, with nothing yet set to train.
fn first_policy<B: FusedOps>(
    recipe: &Recipe,
    device: &B::Device,
) -> Result<LanguageModel<B>, Error> {
    Ok(match &recipe.model.backbone {
        Backbone::Pretrained(name) => {
            let (dtype, system) = (recipe.model.dtype, &recipe.sampling.system);
            LanguageModel::load(&locate_policy(name)?, dtype, system, device)?
        }
        Backbone::Random(size) => {
            LanguageModel::random(size, &recipe.data.words(), recipe.seed, device)?
        }
    })
}

/// Fails unless some problem, with its steps, is within the limit.
fn check_some_fit<'a, B: FusedOps>(
    recipe: &Recipe,
    model: &LanguageModel<B>,
    examples: impl Iterator<Item = (&'a String, &'a [String])>,
) -> Result<(), Error> {
    let (limit, mut count) = (recipe.model.max_tokens.unwrap_or(model.context()), 0);
    for (problem, steps) in examples {
        if model.tokenizer().encode(problem, steps)?.ids().len() <= limit {
            return Ok(());
        }
        count += 1;
    }
    Err(Error::Unusable(format!(
        "all {count} examples are longer than the limit of {limit} tokens\n  raise --max-tokens"
    )))
}
