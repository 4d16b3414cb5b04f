//! A policy that runs in this process.

use prm_core::internal::{Draw, Generator, Job, LanguageModel};
use prm_core::{Dtype, FusedOps, TrainingOps};
use rayon::prelude::*;

use super::{Completion, Policy, Receiver, Request, Sampling};
use crate::Error;
use crate::hub::locate_policy;

/// The work that a policy keeps beyond its current batch.
pub const CACHE_BYTES: usize = 512 << 20;

pub struct Load<'a> {
    pub model: &'a str,
    pub sampling: &'a Sampling,
    pub dtype: Dtype,
}

impl Job for Load<'_> {
    type Output = Result<Box<dyn Policy>, Error>;

    fn run<B: TrainingOps>(self, device: B::Device) -> Self::Output {
        let (folder, sampling) = (locate_policy(self.model)?, self.sampling.clone());
        let model =
            LanguageModel::<B::InnerBackend>::load(&folder, self.dtype, &sampling.system, &device)?;
        let generator = Generator::new(model.clone(), sampling.batch, CACHE_BYTES);
        Ok(Box::new(Local { model, generator, sampling }))
    }
}

struct Local<B: FusedOps> {
    model: LanguageModel<B>,
    generator: Generator<B>,
    sampling: Sampling,
}

/// A draw for each of a request's samples.
pub fn draws<'a>(
    request: &Request,
    prompt: &'a [u32],
    sampling: &Sampling,
) -> impl Iterator<Item = Draw<'a>> + use<'a> {
    let Request { count, seed, max_tokens, one_step, .. } = *request;
    let Sampling { temperature, top_p, .. } = *sampling;
    let seeds = (0..count as u64).map(move |sample| seed.wrapping_add(sample));
    seeds.map(move |seed| Draw { prompt, seed, temperature, top_p, max_tokens, one_step })
}

impl<B: FusedOps> Policy for Local<B> {
    fn identity(&self) -> String {
        let [decoder, tokenizer] = self.model.fingerprints();
        format!("{:032x}", decoder ^ tokenizer)
    }

    fn complete(&mut self, requests: &[Request], done: &mut Receiver) -> Result<(), Error> {
        let tokenizer = self.model.tokenizer();
        let prompts =
            requests.par_iter().map(|request| tokenizer.prompt(request.problem, request.steps));
        let prompts = prompts.collect::<Result<Vec<_>, _>>()?;
        let (mut all, mut owners) = (Vec::new(), Vec::new());
        for (index, (request, prompt)) in requests.iter().zip(&prompts).enumerate() {
            all.extend(draws(request, &prompt.ids, &self.sampling));
            owners.resize(all.len(), index);
        }

        let mut gathered = vec![Vec::new(); requests.len()];
        self.generator.generate(&all, |draw, reply| {
            let (index, text) = (owners[draw], tokenizer.decode(&reply.ids)?);
            let completion = Completion { text, ending: reply.ending, tokens: reply.ids.len() };
            gathered[index].push((draw, completion));
            if gathered[index].len() < requests[index].count {
                return Ok(());
            }
            // The order of ending would put short replies first.
            let mut samples = std::mem::take(&mut gathered[index]);
            samples.sort_by_key(|&(draw, _)| draw);
            done(index, samples.into_iter().map(|(_, completion)| completion).collect())
        })
    }
}
