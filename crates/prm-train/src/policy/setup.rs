//! What a labelling or a search job draws its samples with.

use std::path::Path;

use super::{NamedPolicy, Policies, Sampling};
use crate::distributed::ProcessGroup;
use crate::{Device, Error, Start};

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
    /// Where a local judge runs.
    pub device: Device,
    /// Those that share the rollouts. Only rank 0 writes.
    pub(crate) ranks: ProcessGroup,
}

impl<'a> Setup<'a> {
    /// With seed 0, and nothing written.
    pub fn new(policies: Vec<NamedPolicy>, sampling: &'a Sampling) -> Self {
        Self {
            policies,
            sampling,
            seed: 0,
            out: None,
            start: Start::Fresh,
            device: Device::default(),
            ranks: ProcessGroup::alone(),
        }
    }

    /// `job` names the method, so that a resume cannot replace the results of another.
    pub(crate) fn open(self, job: &str) -> Result<Policies, Error> {
        let mut policies = Policies::new(self.policies, self.sampling, self.seed)?;
        if let Some(out) = self.out.filter(|_| self.ranks.is_main()) {
            policies.keep_beside((out, job), self.sampling, self.start)?;
        }
        policies.shared_by(self.ranks)
    }
}
