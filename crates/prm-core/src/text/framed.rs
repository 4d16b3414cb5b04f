//! Tokenising one string in which only the frame around the user's text may hold special tokens.

use std::ops::Range;

use tokenizers::Tokenizer;
use tokenizers::processors::PostProcessorWrapper;

use super::plain::PlainTokenizer;
use crate::EncodeError;

/// A text that knows which of its bytes are the user's.
#[derive(Default)]
pub struct Framed {
    pub text: String,
    users: Vec<Range<usize>>,
}

impl Framed {
    pub fn frame(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    pub fn content(&mut self, text: &str) -> &mut Self {
        self.users.push(self.text.len()..self.text.len() + text.len());
        self.frame(text)
    }

    /// Whether any of these bytes, whitespace aside, is the user's. A special token may take in
    /// the spaces beside it.
    fn is_users(&self, bytes: Range<usize>) -> bool {
        let from = self.users.partition_point(|span| span.end <= bytes.start);
        let spans = self.users[from..].iter().take_while(|span| span.start < bytes.end);
        spans
            .filter_map(|span| self.text.get(span.start.max(bytes.start)..span.end.min(bytes.end)))
            .any(|shared| !shared.trim().is_empty())
    }
}

#[derive(Default)]
pub struct Tokens {
    pub ids: Vec<u32>,
    starts: Vec<usize>,
    /// Whether the user's text spelled a special token.
    pub was_spelled: bool,
}

impl Tokens {
    /// How many tokens start before this byte.
    pub fn before(&self, byte: usize) -> usize {
        self.starts.partition_point(|&start| start < byte)
    }
}

pub struct FramedTokenizer {
    /// Adds nothing to its input, and leaves offsets as they are.
    pub whole: Tokenizer,
    pub plain: PlainTokenizer,
}

impl FramedTokenizer {
    pub fn new(mut whole: Tokenizer) -> Self {
        whole.with_post_processor(None::<PostProcessorWrapper>);
        Self { plain: PlainTokenizer::new(whole.clone()), whole }
    }

    /// The ids of the whole string, but that a special token in the user's text is spelled out.
    pub fn encode(&self, framed: &Framed) -> Result<Tokens, EncodeError> {
        self.encode_allowing(framed, |_, _| false)
    }

    /// As [`encode`](Self::encode), but it keeps a token for which `is_allowed(id, start)` holds.
    pub fn encode_allowing(
        &self,
        framed: &Framed,
        is_allowed: impl Fn(u32, usize) -> bool,
    ) -> Result<Tokens, EncodeError> {
        let encoded = self.whole.encode(framed.text.as_str(), false)?;
        let added = self.whole.get_added_vocabulary().get_added_tokens_decoder();
        let mut tokens = Tokens::default();
        for (id, &(start, end)) in encoded.get_ids().iter().zip(encoded.get_offsets()) {
            if added.contains_key(id) && framed.is_users(start..end) && !is_allowed(*id, start) {
                let spelling = framed.text.get(start..end).unwrap_or_default();
                tokens.ids.extend(self.plain.encode(spelling)?);
                tokens.was_spelled = true;
            } else {
                tokens.ids.push(*id);
            }
            tokens.starts.resize(tokens.ids.len(), start);
        }
        Ok(tokens)
    }
}
