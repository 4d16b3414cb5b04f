//! The flags that `prm label` and `prm search` share.

use std::path::PathBuf;

use crate::label::Setup;
use crate::policy::{NamedPolicy, Sampling};
use crate::{Device, Error, Start};
use prm_core::Dtype;

fn default() -> Sampling {
    Sampling::default()
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct RolloutFlags {
    /// Write the results here, not to stdout, and keep rollouts in FILE.rollouts as they come
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Go on from the rollouts that are kept
    #[arg(long, requires = "out")]
    resume: bool,
    /// Seeds every sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// At 0, the likeliest token is always taken
    #[arg(long, value_name = "X", default_value_t = default().temperature)]
    temperature: f32,
    /// Draw only from the likeliest tokens that add up to this
    #[arg(long, value_name = "X", default_value_t = default().top_p)]
    top_p: f32,
    /// The most tokens that a policy writes for one solution or rollout
    #[arg(long, value_name = "N", default_value_t = default().max_new_tokens)]
    max_new_tokens: usize,
    /// The system prompt; if empty, the chat template's own
    #[arg(long, value_name = "TEXT", default_value_t = default().system)]
    system: String,
    /// How many samples are under way at once
    #[arg(long, value_name = "N", default_value_t = default().batch)]
    batch: usize,
    /// The most requests that a server has at once. Its key is read from PRM_POLICY_API_KEY
    #[arg(long, value_name = "N", default_value_t = default().concurrency)]
    concurrency: usize,
    /// The most choices in one request to a server
    #[arg(long, value_name = "N", default_value_t = default().choices)]
    choices: usize,
    /// Give a request up after so long
    #[arg(long, value_name = "SECONDS", default_value_t = default().timeout)]
    timeout: f64,
    /// How often a request that fails is tried again
    #[arg(long, value_name = "N", default_value_t = default().retries)]
    retries: usize,
}

impl RolloutFlags {
    pub fn sampling(&self) -> Sampling {
        let mut sampling = default();
        (sampling.temperature, sampling.top_p) = (self.temperature, self.top_p);
        (sampling.max_new_tokens, sampling.system) = (self.max_new_tokens, self.system.clone());
        (sampling.batch, sampling.concurrency) = (self.batch, self.concurrency);
        (sampling.choices, sampling.timeout) = (self.choices, self.timeout);
        sampling.retries = self.retries;
        sampling
    }

    pub fn setup<'a>(
        &'a self,
        policies: &[String],
        sampling: &'a Sampling,
        device: Device,
        dtype: Dtype,
    ) -> Result<Setup<'a>, Error> {
        let journal = self.out.as_ref().map(|out| out.with_added_extension("rollouts"));
        if let Some(path) = journal.filter(|path| self.resume && !path.exists()) {
            tracing::warn!("there is no {} to resume, so this job starts afresh", path.display());
        }
        let policies = policies.iter().map(|spec| NamedPolicy::open(spec, sampling, device, dtype));
        let mut setup = Setup::new(policies.collect::<Result<_, _>>()?, sampling);
        (setup.seed, setup.out, setup.device) = (self.seed, self.out.as_deref(), device);
        setup.start = if self.resume { Start::Resume } else { Start::Fresh };
        Ok(setup)
    }

    /// Adds the way on to an error after which rollouts are kept.
    pub fn advise(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Policy { .. } if self.out.is_some() => {
                anyhow::anyhow!("{error}\n  the rollouts so far are kept: go on with --resume")
            }
            other => other.into(),
        }
    }
}
