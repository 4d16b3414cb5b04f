//! Answers after `####`, "the answer is" and the like.

use std::sync::LazyLock;

use regex::Regex;

use super::prose::{candidates, is_clause, last_quantity};
use super::{boxes, pattern, tidy, value};
use crate::grade::value::Value;
use crate::grade::{MAX_ANSWER_BYTES, lex};

const HASHES: &str = "####";
/// After an expression, their letters would be read as variables.
const IN_TOTAL: [&str; 3] = [" in all", " in total", " altogether"];

static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xm) (?-u:
            (?i: \banswer \** (?: \s+ (?:is | would\ be | will\ be | should\ be) \b | \ *: )
                (?: \ approx\. )? )
          | ^ [\#*\x20]* (?i: (?:final\ )? answer ) [*\x20]* \r? $
          | (?i: \bboxed \** \ *: )
          | <answer> )",
    )
});
/// What follows a marker that passes judgement on an answer, and gives none.
static APPROVAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ [\x20*]* (?: (?: indeed | also | [a-z]+ly ) \x20 )?
          (?: (?: correct | valid | reasonable | consistent | verified | confirmed ) (?-u:\b)
            | right [.,:!] )",
    )
});
/// A short Markdown title: `2. Sum` or `Sum`.
static TITLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\**[0-9]+[.):]\** +[^ \r]|^[^0-9]*[A-Za-z]{3}[^0-9]*$"));
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"\. |! [A-Z]"));
/// Arithmetic in brackets that ends a sentence: "18 (9 × 2)".
static WORKING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" \((?:[-−+*×·/÷=≈%$.,0-9 ]| x |\\times|\\cdot)+\)$"));
/// Where a remark on an answer begins: "5, because 2 + 3 = 5".
static REMARK: LazyLock<Regex> =
    LazyLock::new(|| pattern(" (?:because|since|when|where|which|as|if|so|for|at|with|but) "));
/// The label of the next example in a few-shot prompt.
static QUESTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[*# ]*(?:(?:Question|Problem|Q) ?[0-9]*\**:|\[Question\])"));

/// The text up to a question that the model made up after it had given its answer.
pub fn before_new_question(text: &str) -> &str {
    let Some(first) = QUESTION.find(text) else { return text };
    let before = &text[..first.start()];
    if boxes::has_any(before) || before.contains("he answer is") {
        return before;
    }
    // An earlier question may be the problem itself, or a part of it.
    let mut marks = text.match_indices(HASHES).map(|(at, _)| at + HASHES.len());
    let answered =
        marks.find(|&at| text[at..].split(HASHES).next().and_then(answer_line).is_some());
    answered.and_then(|at| QUESTION.find_at(text, at)).map_or(text, |next| &text[..next.start()])
}

/// The first line of what follows a `####`, unless that is a Markdown heading.
fn answer_line(rest: &str) -> Option<&str> {
    let line = rest.trim_start().lines().next()?;
    let is_long = line.bytes().filter(u8::is_ascii_alphabetic).count() > 3;
    let is_amount = || {
        let words = line.split(' ').filter(|word| word.starts_with(char::is_alphabetic));
        let is_headline =
            words.clone().count() > 1 && words.take(1).any(|it| it.starts_with(char::is_uppercase));
        !is_headline && value(line).is_some_and(|value| value.is_constant())
    };
    (!TITLE.is_match(line) && (!is_long || is_amount())).then_some(line)
}

/// The answer after GSM8K's `####`, or after an `A:` that starts the last line.
pub fn after_sign(text: &str) -> Option<&str> {
    let hashes = text.split_once(HASHES).and_then(|(_, marked)| {
        // A heading has text under it.
        let last = marked.rsplit(HASHES).next().filter(|last| !last.trim().contains('\n'));
        last.or_else(|| marked.rsplit(HASHES).find_map(answer_line))
    });
    stated(hashes.or_else(|| text.trim_end().lines().next_back()?.trim().strip_prefix("A:"))?)
}

/// The answer after the last "the answer is", or the like.
pub fn after_phrase(text: &str) -> Option<&str> {
    let rests = MARKER.find_iter(text).map(|marker| &text[marker.end()..]);
    stated(rests.filter(|rest| !APPROVAL.is_match(rest)).last()?)
}

/// The answer in the sentence that follows a marker.
fn stated(rest: &str) -> Option<&str> {
    let rest = rest.trim_start_matches(|c: char| {
        c.is_whitespace() || ":*".contains(c) || lex::is_decoration(c)
    });
    let displayed = [("$$", "$$"), ("\\[", "\\]")]
        .iter()
        .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close));
    if let Some((maths, _)) = displayed {
        return Some(maths.trim());
    }
    let whole = SENTENCE_END.split(rest.lines().next()?).next()?;
    if whole.len() > MAX_ANSWER_BYTES {
        // Too long to read, and no part of it may stand in for it.
        return Some(whole);
    }
    let leading = candidates(whole).next().filter(|(start, _)| *start == 0);
    let claim = tidy(REMARK.split(whole).next().filter(|_| leading.is_some()).unwrap_or(whole));
    let is_number = |head: &&str| leading.is_some() && value(head).is_some_and(|v| v.is_constant());
    let claim = WORKING.split(claim).next().filter(is_number).unwrap_or(claim);
    let claim = IN_TOTAL.iter().find_map(|words| claim.strip_suffix(words)).unwrap_or(claim);
    // "Answer: let us count them." opens the working, if any follows.
    let is_last = !rest[whole.len()..].contains(|c: char| c.is_ascii_digit());
    match value(claim) {
        Some(Value::Words(words)) => (words.len() == 1 || is_last).then_some(claim),
        None if is_clause(claim) => match leading {
            Some((_, first)) if !claim.contains('=') => Some(first),
            _ => last_quantity(claim).filter(|_| is_last || leading.is_some()),
        },
        _ => Some(claim).filter(|claim| !claim.is_empty()),
    }
}
