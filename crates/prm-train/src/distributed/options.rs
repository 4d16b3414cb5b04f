//! A process's place among those that train together.

use std::str::FromStr;
use std::time::Duration;

use crate::Error;

/// A process's place among those that train together.
///
/// Rank 0 listens on every interface, with no authentication, until all have joined. Burn's
/// server installs a `tracing` subscriber if there is none, so install yours first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DistributedOptions {
    /// From 0. Rank 0 writes the run's folder, which all the others must be able to read.
    pub rank: usize,
    /// How many processes there are.
    pub size: usize,
    /// The host name or address of rank 0.
    pub address: String,
    /// The port that rank 0 listens on.
    pub port: u16,
    /// The longest wait for the others, at the start and in each update.
    pub deadline: Duration,
}

impl DistributedOptions {
    /// Rank `rank` of `size`, with port 29500 and a deadline of half an hour, as PyTorch has them.
    pub fn new(rank: usize, size: usize, address: &str) -> Self {
        Self { rank, size, address: address.into(), port: 29500, deadline: Duration::from_mins(30) }
    }

    /// From `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`. `None` for a process alone.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let Some(size) = variable("WORLD_SIZE")?.filter(|&size| size > 1) else {
            return Ok(None);
        };
        let missing =
            |name| Error::Unusable(format!("WORLD_SIZE is {size}, but {name} is not set"));
        let rank = variable("RANK")?.ok_or_else(|| missing("RANK"))?;
        let address: String = variable("MASTER_ADDR")?.ok_or_else(|| missing("MASTER_ADDR"))?;
        let options = Self::new(rank, size, &address);
        Ok(Some(Self { port: variable("MASTER_PORT")?.unwrap_or(options.port), ..options }))
    }
}

fn variable<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>, Error> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    let parse = |text: String| {
        text.trim().parse().map_err(|cause| Error::Unusable(format!("{name}={text}: {cause}")))
    };
    text.map(parse).transpose()
}
