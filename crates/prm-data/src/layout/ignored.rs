//! Pointing out fields that look like a sample or a label, and are not read.

use super::Parser;
use super::detect::{SAMPLES, SOLUTION, is_catalogued};
use crate::row::Row;

/// Names for supervision, each with the field of ours that it would fill.
const LOOKALIKES: [(&str, &str); 11] = [
    ("correct", "correct"),
    ("label", "correct"),
    ("is_correct", "correct"),
    ("correctness", "correct"),
    ("labels", "labels"),
    ("step_labels", "labels"),
    ("answer", "answer"),
    ("gold", "answer"),
    ("gold_answer", "answer"),
    ("ground_truth", "answer"),
    ("final_answer", "answer"),
];

impl Parser {
    /// Drops a problem set's own `solution` from a row that has a sample under a name we read.
    pub(super) fn set_reference_aside(&mut self, row: &mut Row) {
        let chosen = self.options.format.is_some() || self.options.columns.contains_key("solution");
        let mut samples = SOLUTION[1..].iter().chain(&SAMPLES).chain(&["outputs"]);
        if !chosen
            && row.has("solution")
            && !row.has("steps")
            && is_catalogued(row)
            && let Some(name) = samples.find(|name| row.has(name))
        {
            self.remark_on_choice(name, "solution");
            row.fields.shift_remove("solution");
        }
    }

    /// Samples are often saved beside a reference `solution`, which would be read instead.
    pub(super) fn remark_on_rivals(&mut self, row: &Row) {
        const ENDINGS: &str =
            "response completion output generation prediction pred sample rollout";
        for (name, value) in &row.fields {
            let singular = name.strip_suffix('s').unwrap_or(name);
            let is_rival = ENDINGS.split(' ').any(|ending| singular.ends_with(ending))
                || name.starts_with("generated")
                || matches!(name.as_str(), "solutions" | "model_solution");
            if is_rival && (value.is_string() || value.is_array()) {
                self.remark_on_choice("solution", name);
            }
        }
    }

    fn remark_on_choice(&mut self, read: &str, ignored: &str) {
        let remark = format!("read `{read}` and ignored `{ignored}`; --column picks the field");
        self.tally.remarks.insert(remark);
    }

    /// Points out the supervision that is left in a row once its fields have been taken.
    pub(super) fn remark_on_unused(&mut self, row: &Row, is_pool: bool) {
        let columns = &self.options.columns;
        for name in row.fields.keys().filter(|name| row.has(name)) {
            let is_named = |other: &str| other.eq_ignore_ascii_case(name);
            let Some(&(theirs, ours)) = LOOKALIKES.iter().find(|(theirs, _)| is_named(theirs))
            else {
                continue;
            };
            let ours = if is_pool && theirs == "labels" { "correct" } else { ours };
            if columns.contains_key(ours) || columns.values().any(|path| is_named(path)) {
                continue;
            }
            self.tally.remarks.insert(if is_pool && ours == "labels" {
                format!("ignored the field `{name}`; for step labels, give each sample its own row")
            } else {
                format!("ignored the field `{name}`; --column {ours}={name} reads it")
            });
        }
    }
}
