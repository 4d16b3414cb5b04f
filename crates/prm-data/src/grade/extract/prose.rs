//! Answers in running text, with no marker.

use std::sync::LazyLock;

use regex::Regex;

use super::{pattern, tidy, value};
use crate::grade::lex;
use crate::grade::value::Value;

/// How far from the end an unmarked answer is looked for.
const TAIL_BYTES: usize = 2000;

/// Maths between delimiters, or a number in running text. It takes in all that belongs to the
/// number, readable or not, so that no piece of one passes for the answer.
static MATHS_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(?: [0-9]{1,3} (?: [\x20\xa0\u2009\u202f] [0-9]{3} (?-u:\b) )+ | [0-9]+ )
        (?: (?: [,.'’_] | \{,\} | ,\\! | \\[,\x20] ) [0-9]+ )*";
    let (vulgar, part) =
        ("[¼-¾⅐-⅞]", "(?: half | (?: third | quarter | fourth | fifth | tenth ) s? )");
    let number = format!(
        r"(?: (?-u:\B) [-−] | (?-u:\b) negative\x20 )? (?: \\?\$ )?
          (?: [0-9]* \\d?frac \{{ [0-9]+ \}} \{{ [0-9]+ \}}
            | (?: √ | (?-u:\b) ) {digits}
              (?: \x20? (?: π | \\pi (?-u:\b) | (?: √ | \\sqrt ) (?: [0-9]+ | [({{] [0-9]+ [)}}] ) ) )*
              (?: (?: (?: \x20 | \x20and\x20 ) [0-9]+ )? \x20?[/⁄]\x20? {digits}
                | \x20? {vulgar} | \x20and\x20 [a-z]+ [-\x20] {part} | (?: :[0-9]+ )+
                | (?: \x20? (?: [x×*·] | \\times | \\cdot ) \x20? 10 )?
                  (?: \^ [({{]? -? [0-9]+ [)}}]? | [⁻⁰¹²³⁴-⁹]+ )
                | [eE] [-+]? [0-9]+ | [kK] (?-u:\b) )?
            | {vulgar}
            | (?: π | \\pi ) / [0-9]+
            | (?-u:\b) [a-z] \^ [0-9]+
            | (?-u:\B) \.[0-9]+ )
          (?: \\?% | \x20 (?: percent | dozen | hundred | thousand | [mb]illion | trillion ) (?-u:\b)
            # The power of a unit or a variable is no number of its own.
            | \x20? (?: [a-z/]+ | \\text\{{ [a-z/\x20]+ \}} ) \^ (?: [0-9]+ | \{{ -?[0-9]+ \}} ) )?"
    );
    pattern(&format!(
        r"(?x) \$\$ (?<a> [^$]+ ) \$\$ | \\\[ (?<b> .+? ) \\\] | \\\( (?<c> .+? ) \\\)
          # A dollar sign beside a digit or a space on its wrong side is money.
        | (?-u:\B) \$ (?<d> (?: [^$\x20\\] | \\. ) (?: [^$\\] | \\. )*? ) \$ (?: [^0-9] | $ )
        | (?: (?-u:\b) (?: {part} | square\x20root ) \x20of\x20 )? {number} (?: \x20 (?: out\x20 )? of\x20 {number} )*"
    ))
});
static BOLD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:^|[^\w*)])\*\*([^*\s][^*]*)\*\*|\\(?:textbf|mathbf)\{([^{}]+)\}")
});
/// A choice that is called right, or that the last words pick.
static CHOICE: LazyLock<Regex> = LazyLock::new(|| {
    let letter = r"[*$\x20]* (?: \( ([A-Ha-h]) \) | ([A-HJ]) (?-u:\b) ) [*$]*";
    pattern(&format!(
        r"(?x) (?i: (?: correct | right | best | closest ) \x20 (?: answer\x20 )? (?: option | choice ) )
               \** (?: \x20 (?: is | would\x20be ) :? | : ) (?: \x20option )? {letter}
        | (?i: option | choice ) {letter} \x20 is \x20 (?: the\x20 )? (?: correct | right | best | answer )
        | (?: matches | choose | select | pick | (?: corresponds\x20to | which\x20is | with ) )
          \x20 \** (?i: option | choice ) {letter} [.!\s]* $"
    ))
});

/// The letter of the last choice that the text picks.
pub fn choice(text: &str) -> Option<char> {
    let picked = CHOICE.captures_iter(tail(text)?).last()?;
    picked.iter().flatten().last()?.as_str().to_uppercase().chars().next()
}

/// Whether the text has words of its own, outside any LaTeX command.
pub fn is_clause(text: &str) -> bool {
    let is_word = |word: &str| {
        word.len() > 1 && word.bytes().all(|c| c.is_ascii_alphabetic()) && !lex::is_maths(word)
    };
    text.split([' ', ',', '(']).any(is_word)
}

fn tail(text: &str) -> Option<&str> {
    match text.len().checked_sub(TAIL_BYTES) {
        // Start at a space, so as not to read half a number.
        Some(start) => {
            Some(text[text.ceil_char_boundary(start)..].split_once(char::is_whitespace)?.1)
        }
        None => Some(text),
    }
}

/// The last piece of maths or number in the text, or a bold number in the same sentence.
pub fn last_quantity(text: &str) -> Option<&str> {
    let text = text.trim_end();
    if is_bare_answer(text) {
        return Some(tidy(text));
    }
    tail(text)?.lines().rev().find_map(|line| {
        let (start, last) = candidates(line).last()?;
        // Maths with no delimiters: `x = 2\sqrt{3}`.
        let result = line[..start].rfind('=').map(|equals| tidy(&line[equals + 1..]));
        let is_maths = |result: &&str| !is_clause(result) && value(result).is_some();
        let sentence = line[..start].rfind(". ").map_or(line, |stop| &line[stop + 2..]);
        let last = || inside_of(line, start).unwrap_or_else(|| result_of(last));
        Some(result.filter(is_maths).or_else(|| bold_number(sentence)).unwrap_or_else(last))
    })
}

/// The last number in bold, unless it is the label of a step or goes into a later result.
fn bold_number(sentence: &str) -> Option<&str> {
    let numbers = BOLD.captures_iter(sentence).filter_map(|found| {
        let bold = found.iter().flatten().last()?;
        let (text, rest) = (bold.as_str(), &sentence[bold.end()..]);
        let is_label = text.ends_with([':', ')']) || (bold.start() == 2 && text.contains(". "));
        let text =
            text.rsplit(['=', ':']).next().filter(|it| it.starts_with(' ')).unwrap_or(text).trim();
        let (_, number) = candidates(text).next().filter(|(start, _)| *start == 0)?;
        let is_label = is_label || (bold.start() == 2 && text.strip_prefix(number) == Some("."));
        (!is_label && !rest.contains('=')).then_some(number)
    });
    numbers.last()
}

/// The word of undelimited LaTeX, such as `\frac{x}{2}`, that the number at `start` is part of.
fn inside_of(line: &str, start: usize) -> Option<&str> {
    let before = line[..start].trim_end_matches('-');
    let is_part = before.ends_with(['{', '^', '/'])
        || ["sqrt(", "√(", "^("].iter().any(|it| before.ends_with(it));
    let word = before.rsplit([' ', '=']).next().filter(|_| is_part)?;
    line[before.len() - word.len()..].split(' ').next().map(tidy)
}

/// Whether a whole solution is nothing but an answer: `(1, 2)` or `B`.
fn is_bare_answer(text: &str) -> bool {
    !text.trim_start().contains(['\n', '='])
        && !is_clause(text)
        && value(text).is_some_and(|value| !matches!(value, Value::Words(_)))
}

/// The maths and the numbers of one line, each with where it starts. A lone `$x$` is neither.
pub fn candidates(line: &str) -> impl Iterator<Item = (usize, &str)> {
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
