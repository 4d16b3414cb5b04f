//! A policy's text: a problem in its chat template, then steps with a blank line after each.

use std::fmt;
use std::path::Path;

use super::TokenizerFiles;
use super::framed::{Framed, FramedTokenizer, Tokens};
use super::layout::added_bos;
use super::template::{SLOT, around_slots};
use crate::{EncodeError, ModelError, Sequence};

const BLANK_LINE: &str = "\n\n";

/// What a policy goes on from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prompt {
    /// Its tokens; at least one.
    pub ids: Vec<u32>,
    /// Its text without the BOS that a server adds. `None` if a server would take some of the
    /// user's text for a special token.
    pub text: Option<String>,
}

/// A policy's tokenizer with its chat template.
pub struct ChatTokenizer {
    tokenizer: FramedTokenizer,
    /// The text before and after the problem.
    pub(crate) frame: [String; 2],
    bos: String,
    eos: Option<u32>,
}

impl ChatTokenizer {
    /// Reads the tokenizer in a model's folder. An empty `system` leaves the template its own.
    pub fn load(folder: &Path, system: &str) -> Result<Self, ModelError> {
        Self::new(&TokenizerFiles::read(folder)?, system)
    }

    /// With no template, a prompt is laid out as [`Plain`](crate::LayoutChoice::Plain) is.
    pub(crate) fn new(files: &TokenizerFiles, system: &str) -> Result<Self, ModelError> {
        let tokenizer = files.tokenizer()?;
        let bos = added_bos(&tokenizer, files)?;
        let turns = [("system", system), ("user", SLOT)];
        let frame = around_slots(files, &turns[usize::from(system.is_empty())..], true)?;
        Ok(Self {
            frame: frame.unwrap_or_else(|| [bos.clone(), BLANK_LINE.into()]),
            bos,
            eos: tokenizer.token_to_id(files.named_token("eos_token")),
            tokenizer: FramedTokenizer::new(tokenizer),
        })
    }

    /// The prompt for the step that follows `steps`.
    pub fn prompt(&self, problem: &str, steps: &[impl AsRef<str>]) -> Result<Prompt, EncodeError> {
        let mut framed = self.frame(problem)?;
        for step in steps {
            framed.content(step.as_ref()).frame(BLANK_LINE);
        }
        let text = framed.text.strip_prefix(&self.bos).unwrap_or(&framed.text).to_owned();
        let end = framed.text.len();
        // A blank line may have other ids at the end of a text than before a word.
        let mut tokens = self.tokenizer.encode(framed.frame("X"))?;
        tokens.ids.truncate(Self::prompt_tokens(&tokens, end)?);
        Ok(Prompt { ids: tokens.ids, text: (!tokens.was_spelled).then_some(text) })
    }

    /// A whole solution as the reply to its problem, with the token that ends a reply.
    pub fn encode(&self, problem: &str, steps: &[String]) -> Result<Sequence, EncodeError> {
        let mut framed = self.frame(problem)?;
        let end = framed.text.len();
        let mut tokens = self.tokenizer.encode(framed.content(&steps.join(BLANK_LINE)))?;
        tokens.ids.extend(self.eos);
        let (prompt, reply) = tokens.ids.split_at(Self::prompt_tokens(&tokens, end)?);
        Ok(Sequence::of_reply(prompt, reply))
    }

    /// The text of a reply, without special tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String, EncodeError> {
        Ok(self.tokenizer.whole.decode(ids, true)?)
    }

    /// The text that each token of a reply adds. One that ends inside a character adds none.
    pub fn pieces(&self, reply: &[u32]) -> Result<Vec<String>, EncodeError> {
        let mut stream = self.tokenizer.whole.decode_stream(true);
        reply.iter().map(|&id| Ok(stream.step(id)?.unwrap_or_default())).collect()
    }

    /// How many tokens a text has.
    pub fn count(&self, text: &str) -> Result<usize, EncodeError> {
        Ok(self.tokenizer.plain.encode(text)?.len())
    }

    /// A reply's steps, each with its number of tokens. Those after the last text count to it.
    pub fn steps(&self, reply: &[u32]) -> Result<Vec<(String, usize)>, EncodeError> {
        let (mut steps, mut start) = (Vec::<(String, usize)>::new(), 0);
        for end in 1..=reply.len() {
            if end == reply.len() || self.ends_step(&reply[start..end])? {
                let text = self.decode(&reply[start..end])?;
                match steps.last_mut().filter(|_| text.trim().is_empty()) {
                    Some((_, tokens)) => *tokens += end - start,
                    None => steps.push((text.trim().to_owned(), end - start)),
                }
                start = end;
            }
        }
        Ok(steps)
    }

    /// Whether the last of these ids completes a blank line after some text.
    pub(crate) fn ends_step(&self, ids: &[u32]) -> Result<bool, EncodeError> {
        let breaks_line = self.decode(&ids[ids.len().saturating_sub(1)..])?.contains('\n');
        Ok(breaks_line && self.decode(ids)?.trim_start().contains(BLANK_LINE))
    }

    pub(crate) fn eos(&self) -> Option<u32> {
        self.eos
    }

    pub(crate) fn id_limit(&self) -> usize {
        self.tokenizer.whole.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1)
    }

    fn frame(&self, problem: &str) -> Result<Framed, EncodeError> {
        if problem.trim().is_empty() {
            return Err(EncodeError::EmptyProblem);
        }
        let mut framed = Framed::default();
        framed.frame(&self.frame[0]).content(problem.trim()).frame(&self.frame[1]);
        Ok(framed)
    }

    fn prompt_tokens(tokens: &Tokens, end: usize) -> Result<usize, EncodeError> {
        Some(tokens.before(end)).filter(|&count| count > 0).ok_or(EncodeError::EmptyProblem)
    }
}

impl fmt::Debug for ChatTokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatTokenizer").field("frame", &self.frame).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokenizer() -> ChatTokenizer {
        let files = TokenizerFiles::of_words(&["a".into(), "b".into()]).with_end_token().unwrap();
        ChatTokenizer::new(&files, "").unwrap()
    }

    #[test]
    fn a_prompt_is_the_start_of_the_solution_that_continues_it() {
        let (tokenizer, steps) = (tokenizer(), ["a b".to_owned(), "b".to_owned()]);
        let whole = tokenizer.encode("a", &steps).unwrap();
        assert_eq!((whole.ids().len(), whole.reads()), (7, &[1, 2, 3, 4, 5][..]));
        assert_eq!(tokenizer.prompt("a", &steps[..1]).unwrap().ids, whole.ids()[..5]);
        let found = tokenizer.steps(&whole.ids()[2..]).unwrap();
        assert_eq!(found, [("a b".into(), 3), ("b".into(), 2)]);
    }

    #[test]
    fn text_that_spells_the_end_token_stays_text_and_is_not_given_to_a_server() {
        let tokenizer = tokenizer();
        let prompt = tokenizer.prompt("a <|end|>", &["<|end|> b"]).unwrap();
        assert!(!prompt.ids.contains(&tokenizer.eos.unwrap()) && prompt.text.is_none());
        assert_eq!(tokenizer.decode(&prompt.ids).unwrap().matches("<|end|>").count(), 2);
        assert_eq!(tokenizer.prompt("a", &["b"]).unwrap().text.unwrap(), "a\n\nb\n\n");
    }
}
