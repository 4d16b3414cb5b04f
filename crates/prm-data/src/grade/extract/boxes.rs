//! Answers in `\boxed{}`.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::pattern;
use crate::grade::MAX_ANSWER_BYTES;

/// The command, which may have lost its backslash. JSON reads `\b` as a backspace.
static BOX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\\(?:boxed|fbox)\s*\{?|(?:(?-u:\b)[Bb]|\x08)oxed ?\{"));
/// What may stand between two boxes of one list.
static JOINT: LazyLock<Regex> = LazyLock::new(|| {
    let space = r"(?:[ $]|\\[ ,;()]|\\q?quad|\\text\{|\})*";
    pattern(&format!(r"^{space}(?:,|,? *and|,? *or){space}(?:[a-z](?:_[0-9])? *= *)?$"))
});

struct Boxed<'a> {
    inside: &'a str,
    place: Range<usize>,
}

/// The boxes from the last to the first. One that does not close within the limit is `None`, and
/// an empty one, which echoes the prompt, is left out.
fn backwards(text: &str) -> impl Iterator<Item = Option<Boxed<'_>>> {
    let boxes = BOX.find_iter(text).collect_vec().into_iter().rev().map(|command| {
        let (mut depth, mut escaped) = (1, false);
        let rest = &text[command.end()..];
        let mut bytes = rest.bytes().take(MAX_ANSWER_BYTES + 1);
        let end = if command.as_str().ends_with('{') {
            bytes.position(|byte| {
                depth += i32::from(byte == b'{' && !escaped) - i32::from(byte == b'}' && !escaped);
                escaped = byte == b'\\' && !escaped;
                depth == 0
            })?
        } else {
            bytes.position(|byte| matches!(byte, b'$' | b'\n')).unwrap_or(rest.len())
        };
        Some(Boxed { inside: rest[..end].trim(), place: command.start()..command.end() + end + 1 })
    });
    boxes.filter(|boxed| boxed.as_ref().is_none_or(|boxed| !boxed.inside.is_empty()))
}

pub fn has_any(text: &str) -> bool {
    backwards(text).next().is_some()
}

/// The last box, with those joined to it as in `\boxed{1} and \boxed{2}`. `Some(None)` if it was
/// cut off.
pub fn last(text: &str) -> Option<Option<String>> {
    let mut boxes = backwards(text);
    let list = boxes.next()?.map(|last| {
        let (mut list, mut start) = (vec![last.inside], last.place.start);
        while let Some(Some(Boxed { inside, place })) = boxes.next()
            && text.get(place.end..start).is_some_and(|gap| JOINT.is_match(gap))
        {
            list.push(inside);
            start = place.start;
        }
        list.iter().rev().unique().join(", ")
    });
    Some(list)
}

/// What each box holds, in order. Of nested ones, only the innermost counts.
pub fn all(text: &str) -> Vec<&str> {
    let closed = backwards(text).flatten().map(|boxed| boxed.inside);
    let mut all = closed.filter(|inside| !BOX.is_match(inside)).collect_vec();
    all.reverse();
    all
}
