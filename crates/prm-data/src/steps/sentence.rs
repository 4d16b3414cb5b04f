//! Whether a full stop, or the like, ends a sentence.

/// These come before what they belong to.
const NEVER_LAST: &str = "mr mrs ms dr prof st mt vs e.g i.e cf eq eqs eqn fig approx resp thm";
/// These may be the last word, and then a capital follows.
const MAY_BE_LAST: &str = "etc no jr sr inc co ltd ave rd dept sq cu ft in yd mi oz lb lbs gal qt \
    pt tsp tbsp doz hr hrs min mins sec secs mo yr yrs max avg est jan feb mar apr jun jul aug \
    sep sept oct nov dec";
const OPENERS: [char; 5] = ['(', '[', '"', '*', '#'];
/// No word that matters here is longer, and looking further could take quadratic time.
const REACH: usize = 40;

/// `before` is the sentence so far, and `after` the rest of the paragraph.
pub fn ends_sentence(before: &str, mark: &str, after: &str) -> bool {
    if mark.starts_with(['。', '！', '？']) {
        return true;
    }
    // Decimals, file names and the like have no space after the point.
    if !mark.starts_with(['.', '!', '?']) || !after.starts_with(char::is_whitespace) {
        return false;
    }
    let is_short = before.len() <= REACH;
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(REACH))..];
    let mut words = before.split(char::is_whitespace).rev();
    let word = words.next().unwrap_or_default().trim_start_matches(OPENERS);
    let (earlier, next) = (words.find(|word| !word.is_empty()), after.trim_start());
    let is_capital = |word: &str| word.trim_start_matches(OPENERS).starts_with(char::is_uppercase);

    if mark.starts_with('!') && (word.len() == 1 || !word.ends_with(char::is_alphabetic)) {
        // It may be a factorial.
        return is_capital(next);
    }
    if !mark.starts_with('.') {
        return true;
    }
    let is_heading = earlier
        .is_none_or(|it| it.trim_start_matches('*').eq_ignore_ascii_case("step"))
        && before.split_whitespace().count() <= 2;
    let is_label = word.len() == 1 || (word.len() == 2 && word.parse::<u8>().is_ok());
    let is_initial = word.len() == 1
        && is_capital(word)
        && (earlier.is_some_and(is_capital) || next.get(1..2) == Some("."));
    let is_in = |list: &str| list.split(' ').any(|it| it.eq_ignore_ascii_case(word));
    if (is_short && is_heading && is_label) || is_initial || is_in(NEVER_LAST) {
        return false;
    }
    // As in p.m. or U.S.
    let is_dotted = word.contains('.') && word.ends_with(char::is_alphabetic);
    is_capital(next) || !(is_dotted || mark.starts_with("..") || is_in(MAY_BE_LAST))
}
