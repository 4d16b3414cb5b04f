//! Finds the text of the final answer in a solution.
//!
//! The firmest sign wins: a box, then a marker such as `####`, then "the answer is", then the last
//! number. Each search is one pass, and only a bounded stretch of text is ever parsed.

mod boxes;
mod markers;
mod prose;

use std::sync::LazyLock;

use regex::Regex;

use super::numeral::Commas;
use super::value::Value;
use super::{lex, parse};
use crate::pattern::pattern;
use crate::{special_tokens, thinking};

/// Calculator notes and special tokens.
static NOTES: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"<<[^<>\n]*>>|</answer>|\[PAD\]|{}", special_tokens::ANY)));
/// A clause that takes an answer back: "the answer is not 5".
static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)[Aa]nswer is(?:n't| not| wrong| incorrect)(?-u:\b).*?(?:[.,;] | but |$)")
});

/// The part of a solution that may hold its answer: after the thinking, and before whatever the
/// model went on to make up.
#[derive(Clone, Copy)]
pub struct Reply<'a>(&'a str);

impl<'a> Reply<'a> {
    pub fn of(solution: &'a str) -> Self {
        Self(markers::before_new_question(thinking::after(
            &solution[special_tokens::reply(solution)],
        )))
    }

    pub fn final_answer(self) -> Option<String> {
        marked(self.0, |text| match (prose::choice(text), prose::last_quantity(text)) {
            (Some(letter), meaning) => {
                Some(format!("({letter}) {}", meaning.unwrap_or_default()).trim().into())
            }
            (None, quantity) => quantity.map(String::from),
        })
    }

    /// The letter that it picks in words, as in "option C is correct".
    pub fn choice(self) -> Option<char> {
        prose::choice(self.0)
    }

    /// What its boxes hold, in order.
    pub fn boxes(self) -> Vec<&'a str> {
        boxes::all(self.0)
    }
}

/// The answer in a gold field: the whole of it, unless it is a worked solution.
pub fn gold_answer(gold: &str) -> Option<String> {
    marked(gold, |whole| Some(whole.trim().into()))
}

/// The answer that the text points out, or else what `unmarked` makes of it.
fn marked(text: &str, unmarked: fn(&str) -> Option<String>) -> Option<String> {
    if let Some(boxed) = boxes::last(text) {
        return boxed;
    }
    let text = NOTES.replace_all(text, "");
    let standing = &text[DENIAL.find_iter(&text).last().map_or(0, |denial| denial.end())..];
    let answer = markers::after_sign(&text).or_else(|| markers::after_phrase(standing));
    answer.map(String::from).or_else(|| unmarked(standing))
}

fn value(text: &str) -> Option<Value> {
    parse::answer(&lex::tokens(text, Commas::GroupDigits)?)
}

fn tidy(text: &str) -> &str {
    text.trim().trim_end_matches(['.', ',', '*', ' ']).trim_start_matches('*')
}
