//! PRMBench's protocol: judge every step. A positive is a good step.

use itertools::Itertools;

use super::ranking::{Example, Ranking};
use super::tally::{Average, Case, Overall, Row, Tally, mean_of_all, ratio, report};
use super::{MetricError, Report, Scores, Settings};
use crate::Solution;

/// The PRMBench category that has no bad steps, and so is scored by F1 alone.
const NO_ERRORS: &str = "multi_solutions";
/// PRMBench's groups of categories, spelled as its files spell them.
const GROUPS: [(&str, &[&str]); 3] = [
    ("simplicity", &["redundency", "circular"]),
    ("soundness", &["counterfactual", "step_contradiction", "domain_inconsistency", "confidence"]),
    ("sensitivity", &["missing_condition", "deception", NO_ERRORS]),
];

/// How well each labelled step is judged.
///
/// The headline figures are `prm_score`, `false_positive_rate`, `false_negative_rate` and
/// `precision`. As in PRMBench, steps are pooled over all subsets, which are not averaged.
pub fn steps(
    solutions: &[Solution],
    scores: &[Scores],
    settings: &Settings,
) -> Result<Report, MetricError> {
    let rows = Row::join(solutions, scores)?;
    if let Some(row) = rows.iter().find(|row| row.solution.labels.is_none()) {
        return Err(MetricError::NoStepLabels { solution: row.index });
    }
    let cases = rows.iter().map(|row| row.case(*row)).collect_vec();
    report(&cases, Overall::Pooled, settings, |cases| Steps::new(cases, settings))
}

/// A solution's labelled steps, in order.
pub(super) fn labelled_steps(row: Row<'_>) -> impl Iterator<Item = Example> {
    row.solution.labels.iter().flatten().enumerate().filter_map(move |(step, &label)| {
        Some(Example::new(row.problem, label? >= 0.5, row.scores.map(|scores| scores[step])))
    })
}

/// The weight of steps, as `[good][accepted]`.
#[derive(Clone, Copy, Default)]
struct Confusion([[f64; 2]; 2]);

impl Confusion {
    fn add(&mut self, other: &Self, weight: f64) {
        let cells = self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened());
        cells.for_each(|(sum, cell)| *sum += weight * cell);
    }

    /// F1 with the good steps as the positive class, then with the bad ones.
    fn f1s(&self) -> [Option<f64>; 2] {
        let [[tn, fp], [fn_, tp]] = self.0;
        [(tp, fn_), (tn, fp)].map(|(found, missed)| {
            ratio(2.0 * found, 2.0 * found + fp + fn_).filter(|_| found + missed > 0.0)
        })
    }

    fn prm_score(&self, category: Option<&str>) -> Option<f64> {
        let f1s = self.f1s();
        if category == Some(NO_ERRORS) { f1s[0] } else { mean_of_all(f1s) }
    }
}

struct Steps {
    categories: Vec<Option<String>>,
    /// For each solution: its problem, its place in `categories`, and its steps.
    solutions: Vec<(usize, usize, Confusion)>,
    first_errors: Average,
    ranking: Ranking,
    true_positive_rate: f64,
    counts: Vec<(&'static str, usize)>,
}

impl Steps {
    fn new(cases: &[&Case<Row>], settings: &Settings) -> Self {
        let categories = cases.iter().map(|case| case.subset).sorted().dedup().collect_vec();
        let (mut solutions, mut first_errors) = (Vec::new(), Average::default());
        for case in cases {
            let mut confusion = Confusion::default();
            for step in labelled_steps(case.value) {
                confusion.0[usize::from(step.good)]
                    [usize::from(step.score > settings.threshold)] += 1.0;
            }
            solutions.push((
                case.problem,
                categories.partition_point(|&c| c < case.subset),
                confusion,
            ));
            if let Some(error) = labelled_steps(case.value).find(|step| !step.good) {
                first_errors.push(case.problem, error.score <= settings.threshold);
            }
        }
        let examples = cases.iter().flat_map(|case| labelled_steps(case.value)).collect_vec();
        let steps: usize = cases.iter().map(|case| case.value.solution.steps.len()).sum();
        let counts = vec![
            ("solutions", cases.len()),
            ("steps", steps),
            ("bad_steps", examples.iter().filter(|step| !step.good).count()),
            ("unlabelled_steps", steps - examples.len()),
            ("unscored", cases.iter().filter(|case| case.value.scores.is_none()).count()),
        ];
        Self {
            categories: categories.into_iter().map(|name| name.map(String::from)).collect(),
            solutions,
            first_errors,
            ranking: Ranking::new(examples),
            true_positive_rate: settings.matched_true_positive_rate,
            counts,
        }
    }

    /// The groups whose categories are all present, each with their places in `categories`.
    fn groups(&self) -> impl Iterator<Item = (&'static str, Vec<usize>)> {
        let place = |name: &&str| self.categories.iter().position(|c| c.as_deref() == Some(name));
        GROUPS.into_iter().filter_map(move |(group, members)| {
            Some((group, members.iter().map(place).collect::<Option<_>>()?))
        })
    }
}

impl Tally for Steps {
    fn names(&self) -> Vec<String> {
        let names = [
            "prm_score",
            "false_positive_rate",
            "false_negative_rate",
            "precision",
            "f1",
            "negative_f1",
            "accuracy",
            "first_error_accuracy",
            "auc",
            "matched_false_positive_rate",
        ];
        let groups = self.groups().map(|(group, _)| format!("groups.{group}"));
        names.into_iter().map(String::from).chain(groups).collect()
    }

    fn figures(&self, weights: &[f64]) -> Vec<Option<f64>> {
        let mut by_category = vec![Confusion::default(); self.categories.len()];
        for (problem, category, confusion) in &self.solutions {
            by_category[*category].add(confusion, weights[*problem]);
        }
        let mut all = Confusion::default();
        by_category.iter().for_each(|confusion| all.add(confusion, 1.0));
        let ([[tn, fp], [fn_, tp]], [f1, negative_f1]) = (all.0, all.f1s());
        let only_category = self.categories.iter().exactly_one().ok().and_then(Option::as_deref);

        let mut figures = vec![
            all.prm_score(only_category),
            ratio(fp, fp + tn),
            ratio(fn_, fn_ + tp),
            ratio(tp, tp + fp),
            f1,
            negative_f1,
            ratio(tp + tn, tp + tn + fp + fn_),
            self.first_errors.weigh(weights),
            self.ranking.auc(weights),
            self.ranking
                .bad_accepted(weights, self.true_positive_rate * (tp + fn_))
                .and_then(|accepted| ratio(accepted, fp + tn).filter(|_| tp + fn_ > 0.0)),
        ];
        let score = |place: usize| by_category[place].prm_score(self.categories[place].as_deref());
        figures
            .extend(self.groups().map(|(_, members)| mean_of_all(members.into_iter().map(score))));
        figures
    }

    fn counts(&self) -> Vec<(&'static str, usize)> {
        self.counts.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{Data, assert_near, exact};
    use super::*;

    #[test]
    fn figures_match_counts_worked_by_hand() {
        let mut data = Data::default();
        data.steps("++-+?", &[0.9, 0.4, 0.2, 0.8, 0.0]);
        data.steps("+--+", &[0.7, 0.6, 0.5, 0.6]);
        // TP 4, FN 1, FP 1, TN 2.
        let report = data.run(steps, &Settings { matched_true_positive_rate: 0.6, ..exact() });
        for (name, share) in [
            ("prm_score", (8.0 / 10.0 + 4.0 / 6.0) / 2.0),
            ("false_positive_rate", 1.0 / 3.0),
            ("false_negative_rate", 1.0 / 5.0),
            ("precision", 4.0 / 5.0),
            ("accuracy", 6.0 / 8.0),
            ("first_error_accuracy", 1.0 / 2.0),
            ("auc", (3.0 + 3.0 + 3.0 + 2.5 + 1.0) / 15.0),
            ("matched_false_positive_rate", 0.0),
        ] {
            assert_near(report.figure(name), 100.0 * share);
        }
        assert_eq!(report.count("unlabelled_steps"), Some(1));
        for (matched_true_positive_rate, bad) in [(0.8, 1.0), (0.9, 2.0)] {
            let report = data.run(steps, &Settings { matched_true_positive_rate, ..exact() });
            assert_near(report.figure("matched_false_positive_rate"), 100.0 * bad / 3.0);
        }
    }

    #[test]
    fn categories_are_pooled_on_top_and_averaged_in_groups() {
        let mut data = Data::default();
        data.steps("+-", &[0.9, 0.1]).subset = Some("missing_condition".into());
        data.steps("+-", &[0.9, 0.9]).subset = Some("deception".into());
        data.steps("+++", &[0.9, 0.9, 0.1]).subset = Some("multi_solutions".into());
        let report = data.run(steps, &exact());
        assert_near(report.subsets["deception"].figure("prm_score"), 100.0 / 3.0);
        assert_near(report.subsets["multi_solutions"].figure("prm_score"), 80.0);
        assert_near(report.figure("groups.sensitivity"), (100.0 + 100.0 / 3.0 + 80.0) / 3.0);
        assert_eq!(report.figure("groups.soundness"), None);
        // TP 4, FN 1, FP 1, TN 1.
        assert_near(report.figure("prm_score"), (80.0 + 50.0) / 2.0);
    }

    #[test]
    fn one_class_has_no_score_and_unscored_steps_are_misjudged() {
        let mut data = Data::default();
        data.steps("++", &[0.9, 0.1]);
        let report = data.run(steps, &exact());
        for name in ["prm_score", "false_positive_rate", "auc", "matched_false_positive_rate"] {
            assert_eq!(report.figure(name), None, "{name}");
        }
        data.steps("+-", &[]);
        let report = data.run(steps, &exact());
        assert_near(report.figure("accuracy"), 25.0);
        assert_eq!(report.figure("matched_false_positive_rate"), None);
        data.outcome(0, true, &[0.5]);
        let refused = steps(&data.solutions, &data.scores, &exact());
        assert_eq!(refused, Err(MetricError::NoStepLabels { solution: 2 }));
    }
}
