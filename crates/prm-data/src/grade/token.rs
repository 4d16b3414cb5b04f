//! The tokens of an answer, and ways to cut a run of them at its outermost level.

use std::fmt;

use itertools::Itertools;
use num_rational::BigRational;

/// `\{`, as opposed to a brace that only groups.
pub const SET_OPEN: char = '⦃';
pub const SET_CLOSE: char = '⦄';
pub const MATRIX_OPEN: char = '⟦';
pub const MATRIX_CLOSE: char = '⟧';
/// `\\`, between the rows of a matrix.
pub const ROW_END: char = '⏎';

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Number(Literal),
    Word(Word),
    /// A function or an unknown LaTeX command, without its backslash.
    Command(String),
    /// An operator, a bracket or a constant, as one character however it was written.
    Symbol(char),
}

/// A number written in digits.
#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    pub value: BigRational,
    /// Digits after the decimal point.
    pub places: usize,
}

/// A run of letters: an English word, a unit or a product of variables.
#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    pub letters: String,
    /// Whether a space comes before it, or before a round bracket that it follows.
    pub apart: bool,
    /// Whether it is inside `\text` or the like.
    pub upright: bool,
}

impl Word {
    /// Whether this is language and not a product such as `abc`.
    ///
    /// Products list their letters in order, and nobody calls a variable `o`.
    pub fn is_prose(&self) -> bool {
        let letters: Vec<char> = self.letters.chars().collect();
        let roman = letters.iter().all(|letter| "IVX".contains(*letter));
        let name = letters[0].is_uppercase() && letters[1..].iter().all(|c| c.is_lowercase());
        let unlike_product = letters.len() > 2 && (name || !letters.is_sorted());
        letters.len() > 1
            && (self.upright || roman || self.apart && (unlike_product || letters.contains(&'o')))
    }
}

impl Token {
    pub fn is(&self, symbol: char) -> bool {
        self.symbol() == Some(symbol)
    }

    pub fn is_any(&self, symbols: &str) -> bool {
        self.symbol().is_some_and(|symbol| symbols.contains(symbol))
    }

    pub fn symbol(&self) -> Option<char> {
        if let Self::Symbol(symbol) = self { Some(*symbol) } else { None }
    }

    pub fn word(&self) -> Option<&Word> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }

    /// The letter, if this is a word of one.
    pub fn letter(&self) -> Option<char> {
        self.word()?.letters.chars().exactly_one().ok()
    }

    /// The token, but with no space before it if it is a lone letter.
    pub fn closed_up(&self) -> Self {
        match self.word().filter(|word| !word.upright && self.letter().is_some()) {
            Some(word) => Self::Word(Word { apart: false, ..word.clone() }),
            None => self.clone(),
        }
    }

    /// 1 for an opening bracket, -1 for a closing one. Kinds need not match: `(0, 1]`.
    pub fn nesting(&self) -> isize {
        match self.symbol() {
            Some('(' | '[' | '{' | '⟨' | SET_OPEN | MATRIX_OPEN) => 1,
            Some(')' | ']' | '}' | '⟩' | SET_CLOSE | MATRIX_CLOSE) => -1,
            _ => 0,
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(literal) => literal.value.fmt(formatter),
            Self::Word(word) if word.is_prose() => word.letters.to_lowercase().fmt(formatter),
            Self::Word(word) => word.letters.chars().format(" ").fmt(formatter),
            Self::Command(name) => write!(formatter, "\\{name}"),
            Self::Symbol(symbol) => symbol.fmt(formatter),
        }
    }
}

/// The tokens as text, less the braces that hold only one: `x^{2}` is spelt as `x^2`.
pub fn spelling(mut tokens: &[Token]) -> String {
    let mut spelt = Vec::new();
    loop {
        let (token, rest) = match tokens {
            [open, token, close, rest @ ..] if open.is('{') && close.is('}') => (token, rest),
            [token, rest @ ..] => (token, rest),
            [] => return spelt.iter().join(" "),
        };
        let braced = tokens.len() - rest.len() > 1;
        if braced && token.word().is_some() && token.letter().is_none() {
            spelt.extend(&tokens[..3]);
        } else {
            spelt.push(token);
        }
        tokens = rest;
    }
}

/// The tokens that no bracket encloses, with their indices. Outermost brackets are left out too.
pub fn outermost(tokens: &[Token]) -> impl Iterator<Item = (usize, &Token)> {
    let mut depth = 0;
    tokens.iter().enumerate().filter(move |(_, token)| {
        depth += token.nesting();
        depth == 0 && token.nesting() == 0
    })
}

/// Splits at each of `separators` that no bracket encloses.
pub fn split<'a>(tokens: &'a [Token], separators: &str) -> Vec<&'a [Token]> {
    let cuts = outermost(tokens).filter(|(_, token)| token.is_any(separators));
    let mut start = 0;
    cuts.map(|(cut, _)| cut)
        .chain([tokens.len()])
        .map(|end| &tokens[std::mem::replace(&mut start, end + 1)..end])
        .collect()
}

/// The two brackets and what they hold, if one pair encloses everything.
pub fn enclosed(tokens: &[Token]) -> Option<(char, &[Token], char)> {
    let [open, inside @ .., close] = tokens else { return None };
    let mut depth = 0;
    let stays_open = inside.iter().all(|token| {
        depth += token.nesting();
        depth >= 0
    });
    let whole = open.nesting() == 1 && close.nesting() == -1 && stays_open && depth == 0;
    whole.then_some((open.symbol()?, inside, close.symbol()?))
}
