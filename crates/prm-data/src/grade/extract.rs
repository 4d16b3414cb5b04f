//! Finds the text of the final answer in a solution.
//!
//! The firmest sign wins: a box, then a marker such as `####`, then "the answer is", then the last
//! number. Each search is one pass, and only a bounded stretch of text is ever parsed.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::numeral::Commas;
use super::value::Value;
use super::{MAX_ANSWER_BYTES, lex, parse};
use crate::steps::after_thinking;

/// How far from the end an unmarked answer is looked for.
const TAIL_BYTES: usize = 2000;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Calculator notes and end-of-turn tokens.
static NOTES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"<<[^<>\n]*>>|<\|[a-z_]+\|>|</s>|</answer>"));
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xm) (?-u:
            (?i: \banswer \** (?: \s+ (?:is | would\ be | will\ be | should\ be) \b | \ *: )
                (?: \ approx\. )? )
          | ^ [\#*\x20]* (?i: (?:final\ )? answer ) [*\x20]* \r? $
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
/// A clause that takes an answer back: "the answer is not 5".
static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)[Aa]nswer is(?:n't| not| wrong| incorrect)(?-u:\b).*?(?:[.,;] | but |$)")
});
/// A short Markdown title: `2. Sum` or `Sum`.
static TITLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\**[0-9]+[.):]\** +[^ \r]|^[^0-9]*[A-Za-z]{3}[^0-9]*$"));
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"\. |! [A-Z]"));
/// Arithmetic in brackets that ends a sentence: "18 (9 × 2)".
static WORKING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" \((?:[-−+*×·/÷=≈%$.,0-9 ]| x |\\times|\\cdot)+\)$"));
/// Maths between delimiters, or a number in running text.
static MATHS_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \$\$ (?<a> [^$]+ ) \$\$ | \\\[ (?<b> .+? ) \\\] | \\\( (?<c> .+? ) \\\)
          # A dollar sign beside a digit or a space on its wrong side is money.
        | (?-u:\B) \$ (?<d> (?: [^$\x20\\] | \\. ) (?: [^$\\] | \\. )*? ) \$ (?: [^0-9] | $ )
        | (?: (?-u:\B) [-−] )? (?: \\?\$ )?
          (?: [0-9]* \\d?frac \{ [0-9]+ \} \{ [0-9]+ \}
            | (?: √ | (?-u:\b) ) (?: [0-9]+ (?: ,[0-9]{3} (?-u:\b) )* (?: \.[0-9]+ )? )
              (?: \x20? (?: π | \\pi (?-u:\b) | (?: √ | \\sqrt ) (?: [0-9]+ | [({] [0-9]+ [)}] ) ) )*
              (?: (?: \x20[0-9]+ )? \x20?/\x20? [0-9]+ | : [0-9]{2} | \^ [0-9]+ | e [-+]? [0-9]+ )?
            | (?: π | \\pi ) / [0-9]+
            | (?-u:\b) [a-z] \^ [0-9]+
            | (?-u:\B) \.[0-9]+ )
          (?: \\?% | \x20 (?: dozen | thousand | million | billion )
            # The power of a unit or a variable is no number of its own.
            | \x20? (?: [a-z/]+ | \\text\{ [a-z/\x20]+ \} ) \^ (?: [0-9]+ | \{ -?[0-9]+ \} ) )?",
    )
});
/// Where a remark on an answer begins: "5, because 2 + 3 = 5".
static REMARK: LazyLock<Regex> =
    LazyLock::new(|| pattern(" (?:because|since|when|where|which|as|if|so|for|at|with|but) "));
/// What may stand between two boxes of one list.
static JOINT: LazyLock<Regex> = LazyLock::new(|| {
    let space = r"(?:[ $]|\\[ ,;()]|\\q?quad|\\text\{|\})*";
    pattern(&format!(r"^{space}(?:,|,? *and|,? *or){space}(?:[a-z](?:_[0-9])? *= *)?$"))
});

/// The final answer of a solution.
pub fn final_answer(solution: &str) -> Option<String> {
    marked(after_thinking(solution), last_quantity)
}

/// Whether a found answer ends in a `!` that may be a factorial or an exclamation.
pub fn is_exclaimed(answer: &str, solution: &str) -> bool {
    answer.ends_with('!') && last_box(after_thinking(solution)).is_none()
}

/// The answer in a gold field: the whole of it, unless it is a worked solution.
pub fn gold_answer(gold: &str) -> Option<String> {
    marked(gold, |whole| Some(whole.trim()))
}

/// The answer that the text points out, or else what `unmarked` makes of it.
fn marked(text: &str, unmarked: fn(&str) -> Option<&str>) -> Option<String> {
    let mut earlier = text;
    while let Some((before, closed)) = last_box(earlier) {
        // A box that never closes was cut off. An empty one echoes the prompt.
        let (inside, _) = closed?;
        if !inside.is_empty() {
            return Some(with_earlier_boxes(before, inside));
        }
        earlier = before;
    }
    let text = NOTES.replace_all(text, "");
    let standing = &text[DENIAL.find_iter(&text).last().map_or(0, |denial| denial.end())..];
    let after_phrase = || {
        let rests = MARKER.find_iter(standing).map(|marker| &standing[marker.end()..]);
        stated(rests.filter(|rest| !APPROVAL.is_match(rest)).last()?)
    };
    let answer = after_sign(&text).or_else(after_phrase).or_else(|| unmarked(standing));
    answer.map(str::to_owned)
}

/// The text before the last box and, if it closes within the limit, the text in and after it.
fn last_box(text: &str) -> Option<(&str, Option<(&str, &str)>)> {
    let (start, rest) = text.rmatch_indices('\\').find_map(|(start, _)| {
        let command = &text[start + 1..];
        Some((start, command.strip_prefix("boxed").or(command.strip_prefix("fbox"))?.trim_start()))
    })?;
    let Some(rest) = rest.strip_prefix('{') else {
        return Some((&text[..start], Some((rest.split(['$', '\n']).next()?.trim(), ""))));
    };
    let (mut depth, mut escaped) = (1, false);
    let end = rest.bytes().take(MAX_ANSWER_BYTES + 1).position(|byte| {
        depth += i32::from(byte == b'{' && !escaped) - i32::from(byte == b'}' && !escaped);
        escaped = byte == b'\\' && !escaped;
        depth == 0
    });
    Some((&text[..start], end.map(|end| (rest[..end].trim(), &rest[end + 1..]))))
}

/// Makes one list of `\boxed{1} and \boxed{2}`.
fn with_earlier_boxes<'a>(mut before: &'a str, last: &'a str) -> String {
    let mut boxes = vec![last];
    while let Some((earlier, Some((inside, gap)))) = last_box(before)
        && JOINT.is_match(gap)
    {
        boxes.push(inside);
        before = earlier;
    }
    boxes.iter().rev().unique().join(", ")
}

/// The answer after GSM8K's `####`, or after an `A:` that starts the last line.
fn after_sign(text: &str) -> Option<&str> {
    let hashes = text.rsplit_once("####").and_then(|(_, rest)| {
        // A Markdown heading has a title, and text under it.
        let (line, below) = rest.trim().split_once('\n').unwrap_or((rest, ""));
        let is_title =
            line.bytes().filter(u8::is_ascii_alphabetic).count() > 3 || TITLE.is_match(line);
        (below.is_empty() || !is_title).then_some(line)
    });
    stated(hashes.or_else(|| text.trim_end().lines().next_back()?.trim().strip_prefix("A:"))?)
}

/// The answer in the sentence that follows a marker.
fn stated(rest: &str) -> Option<&str> {
    let rest = rest.trim_start_matches(|c: char| c.is_whitespace() || ":*".contains(c));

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

/// Whether the text has words of its own, outside any LaTeX command.
fn is_clause(text: &str) -> bool {
    let is_word = |word: &str| {
        word.len() > 1 && word.bytes().all(|c| c.is_ascii_alphabetic()) && !lex::is_maths(word)
    };
    text.split([' ', ',', '(']).any(is_word)
}

/// The last piece of maths or number in the text.
fn last_quantity(text: &str) -> Option<&str> {
    let text = text.trim_end();
    if is_bare_answer(text) {
        return Some(tidy(text));
    }
    let tail = match text.len().checked_sub(TAIL_BYTES) {
        // Start at a space, so as not to read half a number.
        Some(start) => text[text.ceil_char_boundary(start)..].split_once(char::is_whitespace)?.1,
        None => text,
    };
    tail.lines().rev().find_map(|line| {
        let (start, last) = candidates(line).last()?;
        // Maths with no delimiters: `x = 2\sqrt{3}`.
        let result = line[..start].rfind('=').map(|equals| tidy(&line[equals + 1..]));
        let is_maths = |result: &&str| !is_clause(result) && value(result).is_some();
        Some(result.filter(is_maths).unwrap_or_else(|| result_of(last)))
    })
}

/// Whether a whole solution is nothing but an answer: `(1, 2)` or `B`.
fn is_bare_answer(text: &str) -> bool {
    !text.trim_start().contains(['\n', '='])
        && !is_clause(text)
        && value(text).is_some_and(|value| !matches!(value, Value::Words(_)))
}

/// The maths and the numbers of one line, each with where it starts. A lone `$x$` is neither.
fn candidates(line: &str) -> impl Iterator<Item = (usize, &str)> {
    MATHS_OR_NUMBER.captures_iter(line).filter_map(|found| {
        let whole = found.get(0)?;
        let text = tidy(found.iter().flatten().last()?.as_str());
        let is_variable = text.len() == 1 && text.starts_with(char::is_alphabetic);
        (!is_variable && !text.is_empty()).then_some((whole.start(), text))
    })
}

/// The right side of working such as `a + b = 7`. `y = 2x` and `x + y - 1 = 0` stay whole.
fn result_of(maths: &str) -> &str {
    let right = tidy(maths.rsplit('=').next().unwrap_or(maths));
    match value(maths) {
        Some(Value::Equation(equation)) if equation.variable.is_none() && right != "0" => right,
        Some(_) => maths,
        None => right,
    }
}

fn value(text: &str) -> Option<Value> {
    parse::answer(&lex::tokens(text, Commas::GroupDigits)?)
}

fn tidy(text: &str) -> &str {
    text.trim().trim_end_matches(['.', ',', '*', ' ']).trim_start_matches('*')
}
