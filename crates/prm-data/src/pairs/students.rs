//! How far a prefix's worth depends on the student: PUM's analysis of policy-dependent utility.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::utility::{GainError, gains};
use crate::{Gain, mean};

const POSITIONS: usize = 5;

/// The students' gains at the cuts inside solutions. The empty prefix and the whole solution are
/// left out, since no student's rollouts decide their gains.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StudentAnalysis {
    /// One for each two students.
    pub agreement: Vec<Agreement>,
    /// Each student's mean gain, in points of solve rate, at the cuts in each fifth of a solution.
    pub gain_by_position: BTreeMap<String, [Option<f64>; POSITIONS]>,
}

/// How alike two students' gains are, over the cuts that both were rolled out from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agreement {
    /// Their names.
    pub students: [String; 2],
    /// Pearson's correlation.
    pub correlation: Option<f64>,
    /// The percentage of cuts that help both or harm both, among those that move both.
    pub same_sign: Option<f64>,
}

/// Compares the students of a gain file.
pub fn analyse_students(records: &[Gain]) -> Result<StudentAnalysis, GainError> {
    let mut inner = Vec::new();
    for (record, gains) in records.iter().zip(gains(records)?) {
        let steps = record.solution.steps.len();
        let cuts = record.cuts.iter().zip(gains).filter(|(cut, _)| (1..steps).contains(&cut.steps));
        inner
            .extend(cuts.map(|(cut, it)| (cut.steps * POSITIONS / steps, BTreeMap::from_iter(it))));
    }
    let students = inner.iter().flat_map(|(_, gains)| gains.keys().copied()).sorted().dedup();
    let students = students.collect_vec();

    let agreement = students.iter().tuple_combinations().map(|(&one, &other)| {
        let both = inner.iter().filter_map(|(_, it)| Some([*it.get(one)?, *it.get(other)?]));
        let products = both.clone().map(|[a, b]| a * b).filter(|&product| product != 0.0);
        Agreement {
            students: [one, other].map(String::from),
            correlation: correlation(&both.collect_vec()),
            same_sign: mean(products.map(|product| 100.0 * f64::from(product > 0.0))),
        }
    });
    let by_position = students.iter().map(|&student| {
        let at = |position| {
            let cuts = inner.iter().filter(|(at, _)| *at == position);
            mean(cuts.filter_map(|(_, gains)| Some(100.0 * gains.get(student)?)))
        };
        (student.to_owned(), std::array::from_fn(at))
    });
    Ok(StudentAnalysis { agreement: agreement.collect(), gain_by_position: by_position.collect() })
}

fn correlation(points: &[[f64; 2]]) -> Option<f64> {
    let centre = [mean(points.iter().map(|it| it[0]))?, mean(points.iter().map(|it| it[1]))?];
    let moment = |a: usize, b: usize| -> f64 {
        points.iter().map(|it| (it[a] - centre[a]) * (it[b] - centre[b])).sum()
    };
    Some(moment(0, 1) / (moment(0, 0) * moment(1, 1)).sqrt()).filter(|it| it.is_finite())
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::gain;
    use super::*;

    /// In quarters, s0 gains 1, 2, −1 and s1 gains 1, −1, −1. The moments are 2/3, 14/3 and 8/3.
    #[test]
    fn agreement_and_gain_by_position_match_values_worked_by_hand() {
        let record = gain("p", "a b c d", &[&[4, 4], &[6, 6], &[8, 2], &[2, 2], &[0, 0]]);
        let found = analyse_students(&[record]).unwrap();
        let Agreement { correlation, same_sign, .. } = found.agreement[0].clone();
        assert!((correlation.unwrap() - 2.0 / 112f64.sqrt()).abs() < 1e-12);
        assert!((same_sign.unwrap() - 200.0 / 3.0).abs() < 1e-12);
        assert_eq!(found.gain_by_position["s0"], [None, Some(25.0), Some(50.0), Some(-25.0), None]);
    }
}
