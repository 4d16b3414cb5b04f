//! Splitting a solution's text into steps.

mod auto;
mod breaks;
mod code;
mod sentence;
#[cfg(test)]
mod tests;
pub(crate) mod version_1;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{DataError, special_tokens, thinking};
use breaks::{Unit, between, paragraphs, units};

/// Ranges of bytes, with the whitespace around them.
type Pieces<'a> = Box<dyn Iterator<Item = Range<usize>> + 'a>;

/// How a solution's text is cut into steps.
///
/// A step loses the whitespace around it, but not its indentation, and but for `Code` none ends inside
/// a code fence. `<think>`, `</think>` and the like end a step and are removed.
///
/// ```
/// let steps = prm_data::Splitter::Sentences.split("Mr. Li pays $1.50. That leaves $3.");
/// assert_eq!(steps, ["Mr. Li pays $1.50.", "That leaves $3."]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Splitter {
    /// Each paragraph is a step.
    #[default]
    BlankLines,
    /// Each line is, but a formula stays whole.
    Lines,
    /// Each sentence or line is.
    Sentences,
    /// Paragraphs, lines or sentences: the first of those that gives three steps. In a thinking
    /// trace, short paragraphs are merged, and a step begins where the writer changes course.
    Auto,
    /// At each place where this text stands. If it is more than whitespace, in code fences too.
    On(String),
    /// Each statement of a program is a step, in code fences too. Prose is cut at blank lines.
    Code,
}

impl Splitter {
    const NAMED: [(Self, &str); 5] = [
        (Self::BlankLines, "blank-lines"),
        (Self::Lines, "lines"),
        (Self::Sentences, "sentences"),
        (Self::Auto, "auto"),
        (Self::Code, "code"),
    ];

    /// The steps of `text`. None is empty.
    pub fn split(&self, text: &str) -> Vec<String> {
        self.split_at_most(text, usize::MAX)
    }

    #[doc(hidden)]
    pub fn split_at_most(&self, text: &str, limit: usize) -> Vec<String> {
        let text = text.replace("\r\n", "\n");
        self.ranges(&text).take(limit).map(|step| text[step].to_owned()).collect()
    }

    /// The steps of `text`, and how many of them, from the first, are thinking.
    #[doc(hidden)]
    pub fn split_thinking(&self, text: &str) -> (Vec<String>, usize) {
        with_thinking(text, |text| self.split(text))
    }

    /// The steps of a policy's text, with the thinking tags that it must see again.
    #[doc(hidden)]
    pub fn split_with_tags(&self, text: &str) -> Vec<String> {
        if *self == Self::BlankLines {
            return paragraphs_with_tags(text);
        }
        let (mut steps, thinking) = self.split_thinking(text);
        let has = |opening| thinking > 0 && thinking::tags(text).any(|(_, opens)| opens == opening);
        if has(true) {
            steps[0].insert_str(0, &format!("{}\n", thinking::OPEN));
        }
        if has(false) {
            steps[thinking - 1] += &format!("\n{}", thinking::CLOSE);
        }
        steps
    }

    /// Where each step lies in `text`, in Unicode code points.
    pub fn spans(&self, text: &str) -> Vec<Range<usize>> {
        // For each byte of the text that is split, the code point that it came from.
        let mut origins = Vec::with_capacity(text.len());
        for (point, (byte, character)) in text.char_indices().enumerate() {
            if !text[byte..].starts_with("\r\n") {
                origins.resize(origins.len() + character.len_utf8(), point);
            }
        }
        let text = text.replace("\r\n", "\n");
        self.ranges(&text).map(|step| origins[step.start]..origins[step.end - 1] + 1).collect()
    }

    fn ranges<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let (mut start, mut is_open) = (0, false);
        let tags = thinking::tags(text).map(|(tag, opens)| (tag, Some(opens)));
        let blocks = tags.chain([(text.len()..text.len(), None)]).map(move |(tag, opens)| {
            // A prompt may have opened the thinking, and a limit may have cut it off.
            let is_thinking = is_open || opens == Some(false);
            is_open = opens == Some(true);
            (std::mem::replace(&mut start, tag.end)..tag.start, is_thinking)
        });
        let pieces = blocks.flat_map(move |(block, is_thinking)| -> Pieces<'a> {
            match self {
                Self::BlankLines => Box::new(paragraphs(text, block)),
                Self::Lines => by_unit(text, block, Unit::Line),
                Self::Sentences => by_unit(text, block, Unit::Sentence),
                Self::Auto => auto::steps(text, block, is_thinking),
                Self::Code => code::steps(text, block),
                Self::On(separator) => Box::new(between(text, block, separator)),
            }
        });
        pieces.filter_map(|piece| trimmed(text, piece))
    }
}

/// What `split` makes of `text`, and how many of those steps are thinking.
pub(crate) fn with_thinking(
    text: &str,
    split: impl Fn(&str) -> Vec<String>,
) -> (Vec<String>, usize) {
    let (steps, end) = (split(text), special_tokens::reply(text).end);
    let count = match thinking::after(&text[..end]).len() {
        length if length == end => 0,
        0 => steps.len(),
        length => steps.len().saturating_sub(split(&text[end - length..]).len()),
    };
    (steps, count)
}

/// As [`Splitter::BlankLines`] splits, but with the thinking tags left in.
pub fn paragraphs_with_tags(text: &str) -> Vec<String> {
    let steps = paragraphs(text, 0..text.len()).filter_map(|piece| trimmed(text, piece));
    steps.map(|step| text[step].to_owned()).collect()
}

fn by_unit(text: &str, block: Range<usize>, unit: Unit) -> Pieces<'_> {
    Box::new(paragraphs(text, block).flat_map(move |paragraph| units(text, paragraph, unit)))
}

/// A piece without the whitespace around it, or `None` if that is all there is.
fn trimmed(text: &str, piece: Range<usize>) -> Option<Range<usize>> {
    let start = piece.end - text[piece.clone()].trim_start().len();
    let end = start + text[start..piece.end].trim_end().len();
    let margin = piece.start + text[piece.start..start].trim_end_matches([' ', '\t']).len();
    // A lone space is what a tokenizer puts before a first word.
    let is_indented =
        &text[margin..start] != " " && (margin == 0 || text[..margin].ends_with('\n'));
    (start < end).then_some(if is_indented { margin } else { start }..end)
}

impl FromStr for Splitter {
    type Err = DataError;

    fn from_str(name: &str) -> Result<Self, DataError> {
        let found =
            Self::NAMED.into_iter().find(|it| it.1 == name.to_lowercase().replace('_', "-"));
        let names = Self::NAMED.map(|(_, name)| name).join(", ");
        let unknown = || DataError::Setting(format!("`{name}` is not one of: {names}"));
        found.map(|(splitter, _)| splitter).ok_or_else(unknown)
    }
}

/// As the flag that asks for it.
impl fmt::Display for Splitter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self, Self::NAMED.iter().find(|(named, _)| named == self)) {
            (Self::On(separator), _) => write!(f, "--split-on {separator:?}"),
            (_, named) => write!(f, "--split {}", named.map_or("", |(_, name)| name)),
        }
    }
}

fn at(separator: Option<&str>) -> Splitter {
    separator.map_or(Splitter::BlankLines, |separator| Splitter::On(separator.into()))
}

/// Splits `text` at each `separator`, or at blank lines if there is none. See [`Splitter`].
///
/// ```
/// let steps = prm_data::split_steps("<think>a\n\nb</think>c\nd\n\n", None);
/// assert_eq!(steps, ["a", "b", "c\nd"]);
/// ```
pub fn split_steps(text: &str, separator: Option<&str>) -> Vec<String> {
    at(separator).split(text)
}

/// Where each of the steps that [`split_steps`] gives lies in `text`, in Unicode code points.
///
/// ```
/// let text = "π is 3\n\n so 6";
/// assert_eq!(prm_data::step_spans(text, None), [0..6, 9..13]);
/// ```
pub fn step_spans(text: &str, separator: Option<&str>) -> Vec<Range<usize>> {
    at(separator).spans(text)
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
