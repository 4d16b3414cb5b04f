//! Recognising a layout from a row's fields.

use crate::Format;
use crate::row::{PROBLEM, Row};

/// The names that a solution's text goes by, ours first.
pub(super) const SOLUTION: [&str; 3] = ["solution", "response", "completion"];
/// The names that a pool's samples go by.
pub(super) const SAMPLES: [&str; 3] = ["completions", "responses", "solutions"];

/// The layout whose fields the row has. `mapped` says that the user named the solution's field.
pub(super) fn detect(row: &Row, mapped: bool) -> Option<Format> {
    let all = |names: &[&str]| names.iter().all(|name| row.names(name));
    let any = |names: &[&str]| names.iter().any(|name| row.has(name));
    let is_object = |name| row.fields.get(name).is_some_and(|value| value.is_object());
    let stepped = any(&["steps", "solution"]);
    Some(match () {
        () if is_object("question") && is_object("label") => Format::Prm800k,
        () if all(&["modified_process", "error_steps"]) => Format::PrmBench,
        () if all(&["steps", "label", "final_answer_correct"]) => Format::ProcessBench,
        () if all(&["input", "label"]) && !any(&PROBLEM) => Format::MathShepherd,
        () if any(&["cuts"]) => Format::Gains,
        () if any(&["steps"]) || mapped => Format::Solutions,
        () if any(&["chosen", "rejected"]) && is_own_pair(row) => Format::Pairs,
        () if any(&["chosen", "rejected"]) => Format::TrlPreference,
        () if any(&["completions"]) && any(&["labels"]) => Format::TrlStepwise,
        () if any(&SAMPLES[..1]) || (any(&SAMPLES) && !stepped) => Format::Pools,
        () if all(&["completion", "label"]) => Format::TrlUnpaired,
        () if all(&["custom_id"]) && (is_object("response") || any(&["error"])) => {
            Format::OpenAiBatch
        }
        () if any(&["outputs"]) && !stepped => Format::Vllm,
        () if is_reference(row) => Format::Problems,
        () if ["steps"].iter().chain(&SOLUTION).any(|name| row.names(name)) => Format::Solutions,
        () if any(&PROBLEM) => Format::Problems,
        () => return None,
    })
}

/// Whether the sides are steps, where TRL's are whole replies.
fn is_own_pair(row: &Row) -> bool {
    ["problem", "prefix"].iter().any(|name| row.names(name))
        || row.fields.get("chosen").is_some_and(|chosen| chosen[0].is_string())
}

/// Whether the row's `solution` is a problem set's own, and not a sample.
///
/// Both have the same three fields. A reference has no verdict, and it comes with the catalogue
/// entries of MATH or of a contest archive.
fn is_reference(row: &Row) -> bool {
    let judged = ["correct", "labels", "finish_reason"].iter().any(|name| row.has(name));
    row.has("solution") && is_catalogued(row) && !judged
}

pub(super) fn is_catalogued(row: &Row) -> bool {
    row.has("unique_id")
        || row.has("url")
        || (row.has("level") && (row.has("subject") || row.has("type")))
}
