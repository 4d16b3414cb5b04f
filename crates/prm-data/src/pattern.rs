//! Regular expressions that are written in the source.

use regex::Regex;

/// Never for a user's pattern, which may be invalid.
pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
