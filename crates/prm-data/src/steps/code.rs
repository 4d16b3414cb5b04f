//! Steps in a program: each statement, with the comments and the headers that lead to it.

use std::ops::Range;

use super::Pieces;

const FENCE: &str = "```";
/// A line that ends so has not ended its statement.
const GOES_ON: [char; 6] = [':', '{', ',', '\\', '=', '+'];
const LEADS_IN: [&str; 4] = ["#", "//", "@", FENCE];

/// What is still open at the end of a line of code.
#[derive(Default)]
struct Open {
    brackets: usize,
    quote: Option<&'static str>,
}

impl Open {
    /// Reads a line, and gives it without its comment.
    fn read<'a>(&mut self, line: &'a str) -> &'a str {
        let mut at = 0;
        while let Some(next) = line[at..].chars().next() {
            let rest = &line[at..];
            let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|it| rest.starts_with(it));
            let mut len = next.len_utf8();
            match (self.quote, next) {
                (Some(_), '\\') => len += rest[1..].chars().next().map_or(0, char::len_utf8),
                (Some(open), _) if rest.starts_with(open) => (self.quote, len) = (None, open.len()),
                (Some(_), _) => {}
                (None, '#') => return &line[..at],
                // In Python, `//` divides, and never follows one of these.
                (None, '/')
                    if rest.starts_with("//")
                        && line[..at].trim_end().ends_with([';', '{', '}', ',']) =>
                {
                    return &line[..at];
                }
                // A lifetime, as in `&'a T` and `<'a>`.
                (None, '\'') if is_lifetime(&line[..at], rest) => {}
                (None, '(' | '[') => self.brackets += 1,
                (None, ')' | ']') => self.brackets = self.brackets.saturating_sub(1),
                (None, _) => (self.quote, len) = (quote, quote.map_or(len, str::len)),
            }
            at += len;
        }
        // Only a triple quote outlives its line.
        self.quote.take_if(|quote| quote.len() == 1);
        line
    }
}

/// Whether the `'` that starts `rest` is Rust's, and opens no quote.
fn is_lifetime(before: &str, rest: &str) -> bool {
    let name = rest[1..].trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    !rest[1..].contains('\'') || (before.ends_with(['&', '<']) && !name.starts_with('\''))
}

/// If the text has a code fence, what is outside is prose, and is cut at blank lines.
pub fn steps(text: &str, within: Range<usize>) -> Pieces<'_> {
    let lines = text[within.clone()].split_inclusive('\n');
    let has_fences = lines.clone().any(|line| line.trim_start().starts_with(FENCE));
    let (mut is_code, mut open, mut may_cut) = (!has_fences, Open::default(), false);
    let (mut cuts, mut at) = (vec![within.start], within.start);
    for line in lines {
        let (start, bare) = (at, line.trim());
        at += line.len();
        let is_fence = bare.starts_with(FENCE) && open.quote.is_none();
        let only_closes = is_code && (is_fence || bare.chars().all(|it| "}]);".contains(it)));
        if bare.is_empty() {
            may_cut |= !is_code;
            continue;
        }
        if (may_cut || is_fence) && !only_closes {
            cuts.push(start);
        }
        may_cut = if is_fence {
            (is_code, open) = (!is_code, Open::default());
            !is_code
        } else if is_code {
            let leads_in = open.quote.is_none() && LEADS_IN.iter().any(|it| bare.starts_with(it));
            !leads_in
                && !open.read(bare).trim_end().ends_with(GOES_ON)
                && open.brackets == 0
                && open.quote.is_none()
        } else {
            false
        };
    }
    cuts.push(within.end);
    Box::new((1..cuts.len()).map(move |index| cuts[index - 1]..cuts[index]))
}

#[cfg(test)]
mod tests {
    use crate::Splitter;

    #[test]
    fn each_statement_is_a_step_with_what_leads_to_it() {
        let steps = [
            "We sort first.\nIt's quick.",
            "```python\n@cache\ndef f(a,\n      b):  # two (\n    \"\"\"Adds.\n\n    x = (\n    \"\"\"",
            "    # Don't sort twice.\n    c = sorted([\n        a, \")\"\n    ])",
            "    d = {\n        1: '#',\n        2: 3\n    }",
            "    if c:\n        return d\n```",
            "Done.",
        ];
        assert_eq!(Splitter::Code.split(&steps.join("\n")), steps);
        let braces = ["int f() {\n  int a = 1;", "  return a;\n}", "x = 1"];
        assert_eq!(Splitter::Code.split(&braces.join("\n\n")), braces);
        let others = [
            "fn f<'a>(s: &'a str, t: &'static str) {\n  g('(');",
            "  let a = 0; // step 1) (see\n}",
            "x = (a // 2)",
            "y = x<'a'",
            "z = 1",
        ];
        assert_eq!(Splitter::Code.split(&others.join("\n")), others);
    }
}
