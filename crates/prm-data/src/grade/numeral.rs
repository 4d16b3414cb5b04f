//! Reads one number: `025`, `1,000.5`, `10{,}080`, `1e-05`, `0.1\overline{6}`, "forty-two".

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Pow;

use super::lex::position;
use super::token::Literal;

/// How to read the bare comma in `100,200`.
#[derive(Clone, Copy, PartialEq)]
pub enum Commas {
    GroupDigits,
    Separate,
}

/// Marks between groups of three digits that cannot be a list's.
const GROUP_MARKS: [&str; 10] =
    [",\\!", "{,}", "\\,", "\\ ", " ", "\u{a0}", "\u{2009}", "\u{202f}", "'", "’"];

const BELOW_TWENTY: &str = "zero one two three four five six seven eight nine ten eleven twelve \
    thirteen fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";

/// The number under a hundred that `word` starts. Any second word is taken off `rest`.
pub fn spelt_out(word: &str, rest: &mut &str) -> Option<usize> {
    let Some(tens) = position(TENS, word) else { return position(BELOW_TWENTY, word) };
    let next = rest.strip_prefix(['-', ' ']).unwrap_or_default();
    let (second, after) = next.split_at(next.bytes().take_while(u8::is_ascii_alphabetic).count());
    let ones = position(BELOW_TWENTY, second).filter(|ones| *ones < 10).inspect(|_| *rest = after);
    Some(20 + 10 * tens + ones.unwrap_or(0))
}

/// Takes the number off the front of `text`, which starts with a digit or a point and a digit.
///
/// With no `commas`, digits are not grouped at all.
pub fn read(text: &mut &str, commas: Option<Commas>) -> Literal {
    let mut written = digits(text).to_owned();
    if let Some(commas) = commas
        && (1..=3).contains(&written.len())
        && !written.starts_with('0')
    {
        written += &groups(text, commas);
    }
    let decimals = match text.strip_prefix('.') {
        Some(rest) if starts_with_digit(rest) || rest.starts_with("\\overline") => {
            *text = rest;
            Some(digits(text))
        }
        _ => None,
    };
    written += decimals.unwrap_or_default();
    let places = decimals.map_or(0, str::len);
    let mut value = BigRational::from(integer(&written));
    if decimals.is_some()
        && let Some(period) = period(text)
    {
        value += BigRational::new(integer(period), integer(&"9".repeat(period.len())));
    }
    let exponent = exponent(text, decimals.is_some() || written == "1").unwrap_or(0);
    let shift = exponent - places as i32;
    if shift != 0 {
        value *= BigRational::from(BigInt::from(10)).pow(shift);
    }
    Literal { value, places: (-shift).max(0) as usize }
}

/// The groups of three digits that continue a number.
fn groups(text: &mut &str, commas: Commas) -> String {
    let mut rest = *text;
    let mut grouped = String::new();
    loop {
        let marked = GROUP_MARKS.iter().find_map(|mark| rest.strip_prefix(mark));
        let bare = rest.strip_prefix(',').filter(|group| {
            // No item of a list is written `000`.
            starts_with_digit(group) && (commas == Commas::GroupDigits || group.starts_with('0'))
        });
        let Some(mut after) = marked.map(str::trim_start).or(bare) else { break };
        match digits(&mut after) {
            group if group.len() == 3 => grouped += group,
            // `1,200,3` is a list throughout.
            _ if bare.is_some() => return String::new(),
            _ => break,
        }
        rest = after;
    }
    *text = rest;
    grouped
}

/// The repeating digits of a decimal.
fn period<'a>(text: &mut &'a str) -> Option<&'a str> {
    let mut rest = text.strip_prefix("\\overline")?.trim_start();
    let braced = rest.strip_prefix('{').map(|inside| rest = inside).is_some();
    let period = Some(digits(&mut rest)).filter(|period| !period.is_empty())?;
    *text = if braced { rest.strip_prefix('}')? } else { rest };
    Some(period)
}

/// The power of ten in `1.5e-3`. `2e-1` is left alone, since that `e` is likelier Euler's.
fn exponent(text: &mut &str, like_mantissa: bool) -> Option<i32> {
    let signed = text.strip_prefix(['e', 'E'])?;
    let unsigned = signed.strip_prefix(['+', '-']);
    let mut rest = unsigned.unwrap_or(signed);
    let length = digits(&mut rest).len();
    if length > 3 || length == 1 && unsigned.is_some() && !like_mantissa {
        return None;
    }
    let exponent = signed[..signed.len() - rest.len()].parse().ok()?;
    *text = rest;
    Some(exponent)
}

fn digits<'a>(text: &mut &'a str) -> &'a str {
    let taken;
    (taken, *text) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    taken
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn integer(digits: &str) -> BigInt {
    digits.parse().unwrap_or_default()
}
