//! The tags around a reasoning model's thinking.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::pattern::pattern;

pub const OPEN: &str = "<think>";
pub const CLOSE: &str = "</think>";

/// Each opener, and its closer.
const TAGS: [[&str; 2]; 5] = [
    [OPEN, CLOSE],
    ["<thinking>", "</thinking>"],
    ["[THINK]", "[/THINK]"],
    ["<|begin_of_thought|>", "<|end_of_thought|>"],
    ["◁think▷", "◁/think▷"],
];

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let tags = Vec::from_iter(TAGS.as_flattened().iter().map(|tag| regex::escape(tag)));
    pattern(&tags.join("|"))
});

/// Where each tag lies, and whether it opens thinking.
pub fn tags(text: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    TAG.find_iter(text).map(|tag| (tag.range(), TAGS.iter().any(|[open, _]| *open == tag.as_str())))
}

/// What follows the thinking in `text`. Thinking that never ends leaves nothing.
pub fn after(text: &str) -> &str {
    match tags(text).last() {
        None => text,
        Some((_, true)) => "",
        Some((tag, false)) => &text[tag.end..],
    }
}

/// Whether a prompt ends by opening the thinking, as DeepSeek-R1's does.
pub fn is_opened_by(prompt: &str) -> bool {
    TAGS.iter().any(|[open, _]| prompt.trim_end().ends_with(open))
}

/// A reply with the reasoning that was saved apart from it.
pub fn joined(reasoning: &str, reply: &str) -> String {
    if reasoning.trim().is_empty() {
        reply.into()
    } else {
        [OPEN, reasoning, CLOSE, reply].concat()
    }
}
