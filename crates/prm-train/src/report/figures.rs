//! The runs' figures under plain names, and their paired differences from the first run's.

use std::collections::HashMap;

use itertools::Itertools;
use prm_data::metrics::{Figure, Settings};
use serde::Serialize;
use serde_json::Value;

use crate::RunRecord;
use crate::eval::{Kind, Validation};
use crate::storage::fingerprint;
use crate::tasks::PolicyValidation;

pub const PAIR_ACCURACY: &str = "Pair accuracy";
pub const POLICY_ACCURACY: &str = "Problems solved";
const OUTCOME_ACCURACY: &str = "Right and wrong answers told apart";
const NAMES: [(&str, &str); 12] = [
    ("f1", "First-error F1"),
    ("error_accuracy", "First errors found"),
    ("correct_accuracy", "Flawless solutions accepted"),
    ("auc", "Outcome AUC"),
    ("within_problem_auc", "Outcome AUC within a problem"),
    ("look_ahead_accuracy", "Look-ahead pair accuracy"),
    ("prm_score", "PRMScore"),
    ("false_positive_rate", "Bad steps accepted (lower is better)"),
    ("false_negative_rate", "Good steps rejected (lower is better)"),
    ("matched_false_positive_rate", "Bad steps accepted at 90% recall (lower is better)"),
    ("precision", "Accepted steps that are good"),
    ("answer_tokens", "Tokens in an answer"),
];

/// One figure of all the runs that have it.
#[derive(Serialize)]
pub struct Table {
    pub name: String,
    pub rows: Vec<Row>,
    /// Those of the first run that has any.
    baselines: Vec<(String, f64)>,
}

#[derive(Serialize)]
pub struct Row {
    pub run: usize,
    before: Option<f64>,
    value: f64,
    interval: Value,
    /// From the first run, with the ends of its interval.
    pub difference: Option<(f64, Option<[f64; 2]>)>,
}

/// What a key of this run's figures measures.
pub fn plain_name<'a>(run: &RunRecord, key: &'a str) -> &'a str {
    match key {
        "accuracy" if run.recipe.objective.trains_policy() => POLICY_ACCURACY,
        // The figures of pairs come first where they are the ones that are reported.
        "accuracy" if run.summary.after.keys().next().is_some_and(|it| it == key) => PAIR_ACCURACY,
        "accuracy" => OUTCOME_ACCURACY,
        _ => NAMES.iter().find(|(known, _)| *known == key).map_or(key, |(_, name)| name),
    }
}

/// A finished run's figures, measured in an order that depends on the data alone.
pub struct Measured {
    /// A hash of the validation data.
    pub data: String,
    /// By plain name, each with a hash of what it was measured on.
    figures: HashMap<String, (String, Figure)>,
}

impl Measured {
    pub fn of(run: &RunRecord) -> Option<Self> {
        let is_policy = run.recipe.objective.trains_policy();
        let keyed = run.validation.iter().map(|row| {
            let it = &row.solution;
            let labelled = (!is_policy).then(|| (&it.steps, it.outcome(), &it.labels));
            (fingerprint(&(&it.problem, labelled)), (it.clone(), row.scores.clone()))
        });
        let (keys, rows): (Vec<_>, Vec<_>) = keyed.sorted_by(|a, b| a.0.cmp(&b.0)).unzip();
        let data = (!keys.is_empty()).then(|| fingerprint(&keys))?;
        if is_policy {
            let accuracy =
                PolicyValidation::accuracy(&rows.into_iter().map(|it| it.0).collect_vec());
            let figures = accuracy.map(|it| (POLICY_ACCURACY.into(), (data.clone(), it)));
            return Some(Self { figures: figures.into_iter().collect(), data });
        }
        let pairs =
            run.pairs.iter().cloned().sorted_by_key(|it| (it.problem.clone(), it.sides.clone()));
        let pairs = pairs.collect_vec();
        let of_pairs = fingerprint(&pairs.iter().map(|it| (&it.sides, it.target)).collect_vec());
        let mut settings = Settings::default();
        settings.threshold = run.summary.threshold.clone().unwrap_or_default().value;
        settings.aggregate =
            run.recipe.objective.plan().map(|it| it.aggregate()).unwrap_or_default();
        let figures = Validation::measure_stored(rows.into_iter(), &pairs, &settings).into_iter();
        let figures = figures.map(|(kind, figure)| {
            let (name, data) = match (kind, &*figure.name) {
                (Kind::Pairs, _) => (PAIR_ACCURACY, &of_pairs),
                (_, "accuracy") => (OUTCOME_ACCURACY, &data),
                (_, key) => (plain_name(run, key), &data),
            };
            (name.to_owned(), (data.clone(), figure.clone()))
        });
        Some(Self { figures: figures.collect(), data })
    }

    fn minus(&self, other: &Self, name: &str) -> Option<Figure> {
        let ((data, own), (other_data, other)) =
            (self.figures.get(name)?, other.figures.get(name)?);
        (data == other_data).then(|| own.minus(other))
    }
}

pub fn tables(runs: &[(String, RunRecord)], measured: &[Option<Measured>]) -> Vec<Table> {
    let mut tables = Vec::<Table>::new();
    for (index, (_, run)) in runs.iter().enumerate() {
        let summary = &run.summary;
        for (key, value) in summary.after.iter().filter_map(|(key, it)| Some((key, it.as_f64()?))) {
            let name = plain_name(run, key).to_owned();
            let both = measured[index].as_ref().zip(measured[0].as_ref()).filter(|_| index > 0);
            let difference = both.and_then(|(own, first)| own.minus(first, &name));
            let row = Row {
                run: index,
                before: summary.before.get(key).and_then(Value::as_f64),
                value,
                interval: summary.after.get("intervals").map_or(Value::Null, |it| it[key].clone()),
                difference: difference.and_then(|it| Some((it.value?, it.interval))),
            };
            let place = tables.iter().position(|table| table.name == name).unwrap_or_else(|| {
                tables.push(Table { name, rows: Vec::new(), baselines: Vec::new() });
                tables.len() - 1
            });
            let Table { rows, baselines, .. } = &mut tables[place];
            rows.push(row);
            if baselines.is_empty() {
                let known = summary.baselines.iter();
                baselines
                    .extend(known.filter_map(|(it, all)| Some((it.clone(), all[key].as_f64()?))));
            }
        }
    }
    tables
}
