//! Splitting a solution's text into steps.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

static BLANK_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\n[^\S\n]*\n").expect("the pattern is valid"));

/// Splits `text` at each `separator`, or at blank lines if there is none.
///
/// Steps are trimmed, and empty ones are left out. `<think>` and `</think>` end a step and are
/// removed, so the reasoning between them is split like the rest.
///
/// ```
/// let steps = prm_data::split_steps("<think>a\n\nb</think>c\nd\n\n", None);
/// assert_eq!(steps, ["a", "b", "c\nd"]);
/// ```
pub fn split_steps(text: &str, separator: Option<&str>) -> Vec<String> {
    split_at_most(text, separator, usize::MAX)
}

pub(crate) fn split_at_most(text: &str, separator: Option<&str>, limit: usize) -> Vec<String> {
    let text = text.replace("\r\n", "\n");
    let blocks = text.split("<think>").flat_map(|block| block.split("</think>"));
    let pieces: Box<dyn Iterator<Item = &str>> = match separator {
        Some(separator) => Box::new(blocks.flat_map(move |block| block.split(separator))),
        None => Box::new(blocks.flat_map(|block| BLANK_LINE.split(block))),
    };
    pieces.map(str::trim).filter(|step| !step.is_empty()).take(limit).map(String::from).collect()
}

/// Where each of the steps that `text` was split into lies in it, in Unicode code points.
///
/// ```
/// let text = "π is 3\n\n so 6";
/// assert_eq!(prm_data::step_spans(text, None), [0..6, 9..13]);
/// ```
pub fn step_spans(text: &str, separator: Option<&str>) -> Vec<Range<usize>> {
    // The text that was split, with blanks for the tags, and where each of its bytes came from.
    let blanked = text.replace("<think>", &" ".repeat(7)).replace("</think>", &" ".repeat(8));
    let (mut clean, mut origins) = (String::new(), Vec::new());
    for (point, (byte, character)) in blanked.char_indices().enumerate() {
        if !blanked[byte..].starts_with("\r\n") {
            clean.push(character);
            origins.resize(clean.len(), point);
        }
    }
    let mut end = 0;
    let spans = split_steps(text, separator).into_iter().filter_map(|step| {
        // A step may begin as the separator does, so the search starts after that.
        let gap = clean[end..].find(separator.unwrap_or(""));
        let gap = gap.filter(|&gap| clean[end..end + gap].trim().is_empty());
        let from = end + gap.map_or(0, |gap| gap + separator.map_or(0, str::len));
        let start = from + clean[from..].find(&step)?;
        end = start + step.len();
        Some(origins[start]..origins[end - 1] + 1)
    });
    spans.collect()
}

/// Reads `\n` and `\t` as a shell leaves them, but not in a word such as `\therefore`.
pub fn unescape(separator: &str) -> String {
    let mut pieces = separator.split('\\');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| match piece.as_bytes() {
        [_, b'a'..=b'z', ..] => text + "\\" + piece,
        [b'n', ..] => text + "\n" + &piece[1..],
        [b't', ..] => text + "\t" + &piece[1..],
        _ => text + "\\" + piece,
    })
}

/// What follows the thinking in `text`. Thinking that never ends leaves nothing.
pub(crate) fn after_thinking(text: &str) -> &str {
    let reply = text.rsplit_once("</think>").map_or(text, |(_, reply)| reply);
    if reply.contains("<think>") { "" } else { reply }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_blank_lines_do_not_change_the_step_count() {
        for text in ["a\n\n\n\nb\n\n", "\n\na\r\n\r\nb", "a \n \t\n\nb"] {
            assert_eq!(split_steps(text, None), ["a", "b"], "{text:?}");
        }
    }

    #[test]
    fn spans_count_code_points_of_the_text_as_it_came() {
        assert_eq!(step_spans("<think>t</think>🥧\r\nb\r\n\r\nb", None), [7..8, 16..20, 24..25]);
        assert_eq!(step_spans("a -- - -- a", Some("--")), [0..1, 5..6, 10..11]);
    }

    #[test]
    fn a_trailing_separator_is_not_a_step() {
        assert_eq!(split_steps("a\n\n", None), ["a"]);
        assert_eq!(split_steps("a\n\nb | c |", Some("|")), ["a\n\nb", "c"]);
    }

    #[test]
    fn a_think_block_opened_by_the_prompt_still_ends_a_step() {
        assert_eq!(split_steps("a\n</think>\nb", None), ["a", "b"]);
    }
}
