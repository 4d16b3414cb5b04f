//! Text that may come as a conversation: a list of `role` and `content`.

use itertools::Itertools;
use serde_json::Value;

use super::{Converted, list, text};

pub(crate) struct Turn {
    role: String,
    content: String,
}

/// A prompt's text. Of a conversation, that is every turn but the system's.
pub(crate) fn prompt(value: Value) -> Converted<String> {
    if value.is_array() { Ok(joined(&list(value, turn)?)) } else { text(value) }
}

/// The prompt that a conversation holds, which may be empty, and the assistant's last turn.
pub(crate) fn exchange(value: Value) -> Converted<(String, String)> {
    let mut turns = list(value, turn)?;
    match turns.pop() {
        Some(last) if last.role == "assistant" => Ok((joined(&turns), last.content)),
        last => Err(("the assistant to speak last", last.map(|turn| turn.role).into())),
    }
}

/// What a message says. Reasoning that a server split off goes back in front, in its block.
pub(crate) fn content(mut message: Value) -> Converted<String> {
    let said = match message.get_mut("content").map(Value::take) {
        None => return Err(("a message with `content`", message)),
        Some(Value::Null) => String::new(),
        Some(Value::Array(parts)) => parts.iter().filter_map(|p| p["text"].as_str()).collect(),
        Some(other) => text(other)?,
    };
    Ok(match message["reasoning"].as_str().or(message["reasoning_content"].as_str()) {
        Some(reasoning) => format!("<think>{reasoning}</think>{said}"),
        None => said,
    })
}

fn turn(message: Value) -> Converted<Turn> {
    match message["role"].as_str() {
        Some(role) => Ok(Turn { role: role.trim().to_lowercase(), content: content(message)? }),
        None => Err(("messages with a `role` and `content`", message)),
    }
}

fn joined(turns: &[Turn]) -> String {
    let spoken = turns.iter().filter(|turn| !matches!(&*turn.role, "system" | "developer"));
    spoken.map(|turn| &turn.content).join("\n\n")
}
