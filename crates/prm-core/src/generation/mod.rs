//! Sampling replies, many at a time. One that ends makes room for the next at once.

mod decoding;
mod next_token;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use decoding::Decoding;
use next_token::{Choice, next_tokens};

use crate::model::LanguageModel;
use crate::nn::Linear;
use crate::{EncodeError, FusedOps, ModelError, PrefixCache};

/// About the most prompt tokens that join the batch in one pass.
const JOINING: usize = 4096;

/// One reply to sample.
#[derive(Clone, Copy, Debug)]
pub struct Draw<'a> {
    /// At least one id.
    pub prompt: &'a [u32],
    /// Decides the reply, whatever is sampled beside it, up to rounding.
    pub seed: u64,
    /// At 0, the likeliest token is always taken.
    pub temperature: f32,
    /// Only the likeliest tokens that add up to this are drawn.
    pub top_p: f32,
    /// The most tokens in the reply. The model's context limits it too.
    pub max_tokens: usize,
    /// Whether to stop at the first blank line.
    pub one_step: bool,
}

/// Why a reply stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Ending {
    /// A step ended, and more may follow.
    Step,
    /// The policy ended the solution.
    Solution,
    /// It reached the token limit.
    Limit,
}

/// What was sampled.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The tokens after the prompt, with the one that ended them.
    pub ids: Vec<u32>,
    /// Why there are no more.
    pub ending: Ending,
}

struct Row<'a> {
    index: usize,
    draw: Draw<'a>,
    /// The prompt, and the reply so far.
    ids: Vec<u32>,
    /// Its index in the batch that is being decoded.
    place: usize,
    rng: ChaCha8Rng,
}

impl Row<'_> {
    fn reply(&self) -> &[u32] {
        &self.ids[self.draw.prompt.len()..]
    }
}

/// A policy with a cache, which lets a reply share the work of any prefix seen before.
#[derive(Debug)]
pub struct Generator<B: FusedOps> {
    model: LanguageModel<B>,
    head: Linear<B>,
    cache: PrefixCache<B>,
    batch: usize,
}

impl<B: FusedOps> Generator<B> {
    /// Samples `batch` replies at once, and keeps about `cache_bytes` of earlier work.
    pub fn new(mut model: LanguageModel<B>, batch: usize, cache_bytes: usize) -> Self {
        let (mut head, is_int8) = (Linear::of_weight(model.head()), model.decoder.is_int8);
        head.pack(is_int8);
        // A policy in training has weights that are not packed yet.
        model.decoder.for_each_projection(|linear| linear.pack(is_int8));
        let cache = PrefixCache::new(&model.decoder, cache_bytes);
        Self { model, head, cache, batch: batch.max(1) }
    }

    /// Calls `done(index, reply)` for each draw as it ends.
    pub fn generate<E: From<ModelError> + From<EncodeError>>(
        &mut self,
        draws: &[Draw],
        mut done: impl FnMut(usize, Reply) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut waiting, mut rows) = (draws.iter().copied().enumerate().peekable(), Vec::new());
        let mut decoding = None;
        while !rows.is_empty() || waiting.peek().is_some() {
            let (mut joined, mut previous) = (0, &[][..]);
            while let Some((index, draw)) =
                waiting.next_if(|_| rows.len() < self.batch && joined < JOINING)
            {
                joined += if draw.prompt == previous { 0 } else { draw.prompt.len() };
                previous = draw.prompt;
                let (ids, rng) = (draw.prompt.to_vec(), ChaCha8Rng::seed_from_u64(draw.seed));
                let row = Row { index, draw, ids, place: 0, rng };
                decoding = None;
                match self.ending(&row)? {
                    Some(ending) => done(index, Reply { ids: Vec::new(), ending })?,
                    None => rows.push(row),
                }
            }
            self.extend(&mut rows, &mut decoding)?;
            for row in std::mem::take(&mut rows) {
                match self.ending(&row)? {
                    Some(ending) => done(row.index, Reply { ids: row.reply().to_vec(), ending })?,
                    None => rows.push(row),
                }
            }
        }
        Ok(())
    }

    /// Adds a token to each row. Rows that are alike so far share one run of the model.
    fn extend(&mut self, rows: &mut [Row], batch: &mut Option<Decoding>) -> Result<(), ModelError> {
        if rows.is_empty() {
            return Ok(());
        }
        let (cache, decoder) = (&mut self.cache, &self.model.decoder);
        let batch = match batch {
            Some(batch) if !batch.is_full() => {
                let latest = rows.iter().filter_map(|row| Some((row.place, *row.ids.last()?)));
                batch.step(cache, decoder, latest);
                batch
            }
            _ => {
                rows.iter_mut().enumerate().for_each(|(place, row)| row.place = place);
                let sequences = rows.iter().map(|row| &row.ids[..]).collect_vec();
                batch.insert(Decoding::prefill(cache, decoder, &sequences))
            }
        };
        let (vectors, places) = batch.vectors(cache, rows.iter().map(|row| row.place));
        let choices = rows.iter_mut().zip(places).map(|(Row { draw, rng, .. }, row)| Choice {
            row,
            temperature: draw.temperature,
            top_p: draw.top_p,
            quantile: rng.random(),
        });
        let logits = self.head.forward(vectors.cast(decoder.precision));
        let ids = next_tokens(logits, &choices.collect_vec())?;
        rows.iter_mut().zip(ids).for_each(|(row, id)| row.ids.push(id));
        Ok(())
    }

    fn ending(&self, row: &Row) -> Result<Option<Ending>, EncodeError> {
        let (reply, model) = (row.reply(), &self.model);
        let is_full = reply.len() >= row.draw.max_tokens || row.ids.len() >= model.context();
        Ok(if reply.last().is_some_and(|&id| model.ends_reply(id)) {
            Some(Ending::Solution)
        } else if row.draw.one_step && model.tokenizer().ends_step(reply)? {
            Some(Ending::Step)
        } else {
            is_full.then_some(Ending::Limit)
        })
    }
}
