//! Pointing out what a row holds that is not read, or that seems to be damaged.

use serde_json::Value;

use super::Parser;
use crate::Quirk;
use crate::row::{Row, chat};

/// Names for supervision, each with the field of ours that it would fill.
const LOOKALIKES: [(&str, &str); 12] = [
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
    ("target", "answer"),
];

impl Parser {
    /// Samples are often saved beside a reference `solution`, which would be read instead.
    pub(super) fn remark_on_rivals(&mut self, row: &Row) {
        const ENDINGS: &str =
            "response completion output generation prediction pred sample rollout";
        for (name, value) in &row.fields {
            let singular = name.strip_suffix('s').unwrap_or(name);
            let is_rival = ENDINGS.split(' ').any(|ending| singular.ends_with(ending))
                || name.starts_with("generated")
                || matches!(
                    name.as_str(),
                    "solutions" | "model_solution" | "messages" | "conversations"
                );
            if is_rival && (value.is_string() || value.is_array()) {
                self.remark_on_choice("solution", name);
            }
        }
    }

    pub(super) fn remark_on_choice(&mut self, read: &str, ignored: &str) {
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

/// What is odd anywhere in a row.
pub(super) fn quirks(row: &Row) -> impl Iterator<Item = Quirk> + use<> {
    let has = |is_odd: fn(&Value) -> bool| row.fields.values().any(|value| holds(value, is_odd));
    let lost_backslash = has(|value| {
        value.as_str().is_some_and(|text| text.contains('\u{8}') || text.contains('\u{c}'))
    });
    let media = has(|message| {
        let mut parts = message.get("content").and_then(Value::as_array).into_iter().flatten();
        message.get("role").is_some() && parts.any(|part| chat::part(part).is_none())
    });
    [(lost_backslash, Quirk::LostBackslash), (media, Quirk::NotText)]
        .into_iter()
        .filter_map(|(has, quirk)| has.then_some(quirk))
}

fn holds(value: &Value, is_odd: fn(&Value) -> bool) -> bool {
    is_odd(value)
        || match value {
            Value::Array(items) => items.iter().any(|item| holds(item, is_odd)),
            Value::Object(fields) => fields.values().any(|field| holds(field, is_odd)),
            _ => false,
        }
}
