//! A policy that follows a script, for tests.

use super::{Completion, Ending, NamedPolicy, Policy, Receiver, Request, Sampling};
use crate::Error;
use crate::policy::Setup;

/// Gives the text of a request's sample. A `.` at its end stands for the end of the solution, and
/// `…` for the token limit.
type Script = fn(&Request, usize) -> String;

struct Scripted(Script);

impl Policy for Scripted {
    fn identity(&self) -> String {
        String::new()
    }

    /// Answers the last request first, as a server might.
    fn complete(&mut self, requests: &[Request], done: &mut Receiver) -> Result<(), Error> {
        requests.iter().enumerate().rev().try_for_each(|(index, request)| {
            let samples = (0..request.count).map(|sample| {
                let text = self.0(request, sample);
                let ending = match text.chars().last() {
                    Some('.') => Ending::Solution,
                    Some('…') => Ending::Limit,
                    _ => Ending::Step,
                };
                Completion::new(text.trim_end_matches(['.', '…']), ending, 10)
            });
            done(index, samples.collect())
        })
    }
}

pub fn setup<'a>(scripts: &[Script], sampling: &'a Sampling) -> Setup<'a> {
    let named = |(name, &script): (char, &Script)| NamedPolicy::new(name, Scripted(script));
    let policies = ('a'..).zip(scripts).map(named).collect();
    Setup::new(policies, sampling)
}
