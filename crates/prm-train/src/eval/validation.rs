//! The held-out data of a run, and the figures that a model reaches on it.

use itertools::Itertools;
use prm_core::Threshold;
use prm_data::metrics::{Goal, Report, Scores, Settings};
use prm_data::pairs::same_prefix;
use prm_data::{Dataset, Solution};
use serde_json::{Map, Value, json};

use super::{Benchmark, Kind};
use crate::data::CalibrationData;
use crate::storage::fingerprint;
use crate::{Error, Observer, Scorer};

/// The labels that a method learns from. Validation leads with them, and calibration sees no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Supervision {
    /// Whether each solution is right.
    Outcomes,
    /// Whether each step is good.
    Steps,
    /// Which of two continuations is the better.
    Pairs,
    /// How often students succeed from each prefix.
    Gains,
}

/// Figures by name, under `prm eval`'s keys, with their bootstrap intervals under `intervals`.
pub type Figures = Map<String, Value>;

const FIRST_ERROR: (Kind, &[&str]) =
    (Kind::FirstError, &["f1", "error_accuracy", "correct_accuracy"]);
const OUTCOME: (Kind, &[&str]) = (Kind::Outcome, &["auc", "within_problem_auc", "accuracy"]);
const PAIRS: (Kind, &[&str]) = (Kind::Pairs, &["accuracy"]);
const STEPS: (Kind, &[&str]) = (
    Kind::Steps,
    &[
        "prm_score",
        "false_positive_rate",
        "false_negative_rate",
        "precision",
        "matched_false_positive_rate",
    ],
);

/// What a kind of figure needs of a solution.
struct Labels {
    kind: Kind,
    name: &'static str,
    are_in: fn(&Solution) -> bool,
}

const LABELS: [Labels; 3] = [
    Labels { kind: Kind::Outcome, name: "outcome", are_in: |it| it.outcome().is_some() },
    Labels { kind: Kind::Steps, name: "step labels", are_in: |it| it.labels.is_some() },
    Labels {
        kind: Kind::FirstError,
        name: "label for the first error or for the last step",
        are_in: |it| it.first_error().is_some(),
    },
];

pub struct Validation {
    solutions: Benchmark,
    /// `None` if `solutions` are the sides of the pairs, and nothing else.
    pairs: Option<Benchmark>,
    supervision: Supervision,
}

/// A model's scores on a [`Validation`].
pub struct ValidationScores {
    pub solutions: Vec<Scores>,
    pairs: Vec<Scores>,
}

impl Validation {
    pub fn new(data: Dataset, supervision: Supervision) -> Self {
        let Dataset { mut solutions, mut pairs, gains, .. } = data;
        solutions.extend(gains.into_iter().map(|gain| gain.solution));
        if solutions.is_empty() {
            return Self { solutions: Benchmark::from_pairs(&pairs), pairs: None, supervision };
        }
        if matches!(supervision, Supervision::Steps | Supervision::Pairs) {
            pairs.extend(same_prefix(&solutions));
        }
        let pairs = Some(Benchmark::from_pairs(&pairs));
        Self { solutions: Benchmark::of_solutions(solutions), pairs, supervision }
    }

    fn pairs(&self) -> &Benchmark {
        self.pairs.as_ref().unwrap_or(&self.solutions)
    }

    pub fn benchmark(&self) -> &Benchmark {
        &self.solutions
    }

    /// A hash of the solutions with their labels, whatever their order.
    pub fn labelled_fingerprint(&self) -> String {
        let labelled = self
            .solutions
            .solutions()
            .iter()
            .map(|it| fingerprint(&(&it.problem, &it.steps, it.outcome(), &it.labels)));
        let targets = self.pairs().targets.iter().map(|target| target.to_bits());
        fingerprint(&(labelled.sorted().collect_vec(), targets.sorted().collect_vec()))
    }

    pub fn has_labels(&self) -> bool {
        !self.pairs().solutions().is_empty() || LABELS.iter().any(|labels| self.count(labels) > 0)
    }

    /// Warns of each kind of label that some solutions have and others lack.
    pub fn warn_of_gaps(&self) {
        let total = self.solutions.solutions().len();
        for labels in LABELS.iter().filter(|labels| (1..total).contains(&self.count(labels))) {
            let (lacking, name) = (total - self.count(labels), labels.name);
            tracing::warn!(
                "{lacking} of {total} validation solutions have no {name}, and are left out of the figures that need that"
            );
        }
    }

    fn count(&self, labels: &Labels) -> usize {
        self.solutions.solutions().iter().filter(|solution| (labels.are_in)(solution)).count()
    }

    /// The report on the solutions that have the labels for it.
    fn report(
        &self,
        kind: Kind,
        scored: &ValidationScores,
        settings: &Settings,
    ) -> Result<Report, Error> {
        let Some(labels) = LABELS.iter().find(|labels| labels.kind == kind) else {
            return self.pairs().report(kind, &scored.pairs, settings);
        };
        let (solutions, scores): (_, Vec<_>) = (self.solutions.solutions().iter())
            .zip(&scored.solutions)
            .filter(|(solution, _)| (labels.are_in)(solution))
            .map(|(solution, scores)| (solution.clone(), scores.clone()))
            .unzip();
        Benchmark::of_solutions(solutions).report(kind, &scores, settings)
    }

    pub fn score(
        &self,
        scorer: &Scorer,
        observer: &mut dyn Observer,
    ) -> Result<ValidationScores, Error> {
        let solutions = self.solutions.score(scorer, observer)?;
        let pairs = self.pairs.as_ref().map(|pairs| pairs.score(scorer, observer));
        Ok(ValidationScores { pairs: pairs.unwrap_or_else(|| Ok(solutions.clone()))?, solutions })
    }

    /// The figures without their intervals, for a look during training.
    pub fn quick_figures(
        &self,
        scorer: &Scorer,
        observer: &mut dyn Observer,
    ) -> Result<Figures, Error> {
        let mut settings = scorer.settings();
        settings.resamples = 0;
        Ok(self.figures(&self.score(scorer, observer)?, &settings))
    }

    /// Every figure that the labels allow. `accuracy` is that of the pairs if there are any and the
    /// method does not learn from outcomes.
    pub fn figures(&self, scored: &ValidationScores, settings: &Settings) -> Figures {
        let kinds = match self.supervision {
            Supervision::Outcomes => [FIRST_ERROR, OUTCOME, STEPS, PAIRS],
            Supervision::Steps | Supervision::Pairs => [PAIRS, FIRST_ERROR, STEPS, OUTCOME],
            Supervision::Gains => [PAIRS, OUTCOME, FIRST_ERROR, STEPS],
        };
        let (mut figures, mut intervals) = (Figures::new(), Figures::new());
        for (kind, keys) in kinds {
            let report = self.report(kind, scored, settings);
            // A kind whose labels the data lacks has no figures.
            for figure in report.into_iter().flat_map(|report| report.figures) {
                if keys.contains(&figure.name.as_str()) && !figures.contains_key(&figure.name) {
                    intervals.extend(
                        figure.interval.map(|interval| (figure.name.clone(), json!(interval))),
                    );
                    figures.insert(figure.name, json!(figure.value));
                }
            }
        }
        if !intervals.is_empty() {
            figures.insert("intervals".into(), intervals.into());
        }
        figures
    }

    /// The threshold that meets `goal`, from no other labels than the method trained on.
    pub fn calibrate(
        &self,
        goal: Goal,
        data: CalibrationData,
        (scorer, scored): (&Scorer, &ValidationScores),
        observer: &mut dyn Observer,
    ) -> Result<Threshold, Error> {
        let (benchmark, scores, name) = match data {
            CalibrationData::Validation => {
                (self.solutions.clone(), scored.solutions.clone(), "the validation split")
            }
            CalibrationData::Generated(solutions) => {
                let benchmark = Benchmark::of_solutions(solutions);
                let scores = benchmark.score(scorer, observer)?;
                (benchmark, scores, "fresh solutions to training problems")
            }
            CalibrationData::Nowhere => {
                tracing::info!(
                    "the threshold is not tuned on --eval-data; run `prm calibrate` on other data"
                );
                return Ok(Threshold::default());
            }
        };
        // That nothing was held out has been said already.
        if benchmark.solutions().is_empty() {
            return Ok(Threshold::default());
        }
        let benchmark = if self.supervision == Supervision::Outcomes {
            benchmark.without_step_labels()
        } else {
            benchmark
        };
        Ok(benchmark.calibrate(&scores, goal, scorer.settings().aggregate, name).unwrap_or_else(
            |error| {
                tracing::warn!("the threshold stays at 0.5: {error}");
                Threshold::default()
            },
        ))
    }
}
