//! Writing records in TRL's columns.

use serde::Serialize;

use crate::{Pair, Solution};

/// A row of TRL's stepwise supervision layout.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TrlStepwise<'a> {
    /// The problem statement.
    pub prompt: &'a str,
    /// The steps, up to the last that has a label.
    pub completions: &'a [String],
    /// Whether each step is good.
    pub labels: Vec<bool>,
    /// How many unlabelled steps were left off the end. It is for a warning, and is not written.
    #[serde(skip)]
    pub omitted_steps: usize,
}

/// A row of TRL's preference layout.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TrlPreference {
    /// The problem and the shared steps.
    pub prompt: String,
    /// The better continuation, to be appended to the prompt as it is.
    pub chosen: String,
    /// The worse continuation.
    pub rejected: String,
}

/// Why a record has no TRL row: those hold nothing between true and false.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TrlError {
    /// No step has a label.
    #[error("the solution has no step labels, which TRL's stepwise rows need")]
    Unlabelled,
    /// The step at this index has no label, though a later one does.
    #[error("step {} has no label, and TRL's labels are true or false", .0 + 1)]
    MissingLabel(usize),
    /// The step at this index has this soft label.
    #[error("step {} has the soft label {}, and TRL's labels are true or false", .0 + 1, .1)]
    SoftLabel(usize, f32),
    /// The pair's target is not 1.
    #[error("the pair has the target {0}, and TRL's chosen side is always the better")]
    SoftTarget(f32),
}

impl Solution {
    /// The solution as a TRL stepwise row. A soft or missing label is refused, never cast.
    pub fn to_trl(&self) -> Result<TrlStepwise<'_>, TrlError> {
        let given = self.labels.as_deref().unwrap_or_default();
        let given = &given[..given.len().min(self.steps.len())];
        let last = given.iter().rposition(Option::is_some).ok_or(TrlError::Unlabelled)?;
        let labels = given[..=last].iter().enumerate().map(|(step, label)| match *label {
            Some(1.0) => Ok(true),
            Some(0.0) => Ok(false),
            Some(soft) => Err(TrlError::SoftLabel(step, soft)),
            None => Err(TrlError::MissingLabel(step)),
        });
        Ok(TrlStepwise {
            prompt: &self.problem,
            completions: &self.steps[..=last],
            labels: labels.collect::<Result<_, _>>()?,
            omitted_steps: self.steps.len() - last - 1,
        })
    }
}

impl Pair {
    /// The pair as a TRL preference row, with a blank line before each step. A tie is refused.
    pub fn to_trl(&self) -> Result<TrlPreference, TrlError> {
        if self.target != 1.0 {
            return Err(TrlError::SoftTarget(self.target));
        }
        let text = |steps: &[String]| steps.iter().flat_map(|s| ["\n\n", s]).collect::<String>();
        Ok(TrlPreference {
            prompt: self.problem.clone() + &text(&self.prefix),
            chosen: text(&self.chosen),
            rejected: text(&self.rejected),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;
    use crate::Record;
    use crate::read::fixtures::{open, open_sample};

    fn labelled(labels: &[Option<f32>]) -> Solution {
        let steps = (0..labels.len()).map(|step| step.to_string()).collect();
        Solution { problem: "p".into(), steps, labels: Some(labels.into()), ..Solution::default() }
    }

    #[test]
    fn hard_labels_are_written_as_booleans_and_soft_ones_as_given() {
        let written = to_value(labelled(&[Some(1.0), None, Some(0.7), Some(0.0)])).unwrap();
        let (steps, labels) = (json!(["0", "1", "2", "3"]), json!([true, null, 0.7, false]));
        assert_eq!(written, json!({"problem": "p", "steps": steps, "labels": labels}));
    }

    #[test]
    fn what_is_written_reads_back_the_same() {
        for name in ["solutions", "pairs", "gains", "problems", "prmbench", "prm800k"] {
            for record in open_sample(&format!("{name}.jsonl"), json!({})) {
                let record = record.unwrap();
                let written = match &record {
                    Record::Solution(solution) => to_value(solution),
                    Record::Pair(pair) => to_value(pair),
                    Record::Gain(gain) => to_value(gain),
                    Record::Problem(problem) => to_value(problem),
                    Record::Pool(_) => unreachable!("none of these files has pools"),
                };
                let mut reader = open(written.unwrap().to_string(), json!({}));
                assert_eq!(reader.next().unwrap().unwrap(), record);
            }
        }
    }

    #[test]
    fn a_trl_row_ends_at_the_last_label() {
        let solution = labelled(&[Some(1.0), Some(0.0), None]);
        let row = solution.to_trl().unwrap();
        assert_eq!(row.omitted_steps, 1);
        let expected = json!({"prompt": "p", "completions": ["0", "1"], "labels": [true, false]});
        assert_eq!(to_value(row).unwrap(), expected);
    }

    #[test]
    fn labels_are_never_cast_for_trl() {
        assert_eq!(labelled(&[Some(0.7)]).to_trl(), Err(TrlError::SoftLabel(0, 0.7)));
        assert_eq!(labelled(&[None, Some(1.0)]).to_trl(), Err(TrlError::MissingLabel(0)));
        assert_eq!(labelled(&[None]).to_trl(), Err(TrlError::Unlabelled));
    }

    #[test]
    fn a_pair_is_a_trl_preference_unless_it_is_a_tie() {
        let [prefix, chosen, rejected] = ["a", "b", "c"].map(|step| vec![step.to_owned()]);
        let pair = Pair { problem: "p".into(), prefix, chosen, rejected, target: 1.0 };
        let expected = json!({"prompt": "p\n\na", "chosen": "\n\nb", "rejected": "\n\nc"});
        assert_eq!(to_value(pair.to_trl().unwrap()).unwrap(), expected);
        assert_eq!(Pair { target: 0.5, ..pair }.to_trl(), Err(TrlError::SoftTarget(0.5)));
    }
}
