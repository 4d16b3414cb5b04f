//! What a labelling or a search job draws its samples with.

use std::path::Path;

use super::{NamedPolicy, Policies, Sampling};
use crate::{Error, Start};

/// Where rollouts come from, and where results go.
#[non_exhaustive]
pub struct Setup<'a> {
    /// Those that are rolled out.
    pub policies: Vec<NamedPolicy>,
    /// What they were opened with.
    pub sampling: &'a Sampling,
    /// Seeds every sample.
    pub seed: u64,
    /// The file for the results. Rollouts are kept beside it as they come.
    pub out: Option<&'a Path>,
    /// Whether to go on from the rollouts that are there.
    pub start: Start,
}

impl<'a> Setup<'a> {
    /// With seed 0, and nothing written.
    pub fn new(policies: Vec<NamedPolicy>, sampling: &'a Sampling) -> Self {
        Self { policies, sampling, seed: 0, out: None, start: Start::Fresh }
    }

    /// `job` names the method, so that a resume cannot replace the results of another.
    pub(crate) fn open(self, job: &str) -> Result<Policies, Error> {
        let mut policies = Policies::new(self.policies, self.sampling, self.seed)?;
        self.out
            .map_or(Ok(()), |out| policies.keep_beside((out, job), self.sampling, self.start))?;
        Ok(policies)
    }
}
