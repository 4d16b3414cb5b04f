//! Data-parallel training. Every rank works out the same batch, runs its own share of it, and
//! gets the sum of all the gradients, so all hold the same weights.

mod options;
mod transport;

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

pub use options::DistributedOptions;
use transport::Transport;

use crate::Error;

/// The processes of a run. Each must make the same calls in the same order.
pub struct ProcessGroup {
    pub rank: usize,
    pub world_size: usize,
    network: Option<Network>,
}

struct Network {
    transport: RefCell<Transport>,
    runtime: Runtime,
    deadline: Duration,
}

impl ProcessGroup {
    pub fn join(options: Option<&DistributedOptions>) -> Result<Self, Error> {
        let Some(options) = options.filter(|options| options.size > 1) else {
            return Ok(Self { rank: 0, world_size: 1, network: None });
        };
        let &DistributedOptions { rank, size, deadline, ref address, port } = options;
        if rank >= size {
            return Err(Error::Unusable(format!("RANK is {rank}, and must be below {size}")));
        }
        tracing::info!("rank {rank} of {size}: meeting the others at {address}:{port}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let transport = within(&runtime, deadline, Transport::connect(options))?.into();
        Ok(Self { rank, world_size: size, network: Some(Network { transport, runtime, deadline }) })
    }

    pub fn is_main(&self) -> bool {
        self.rank == 0
    }

    /// This rank's run of `count` things.
    pub fn shard(&self, count: usize) -> Range<usize> {
        count * self.rank / self.world_size..count * (self.rank + 1) / self.world_size
    }

    /// Rank 0 does the work first, and the others once it has.
    pub fn main_process_first<T>(
        &self,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.is_main() {
            let result = work()?;
            self.all_gather(()).map(|_| result)
        } else {
            self.all_gather(()).and_then(|_| work())
        }
    }

    /// Every rank's value, in order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>, Error> {
        if self.world_size == 1 {
            return Ok(vec![own]);
        }
        let fault = |cause: serde_json::Error| Error::Team(format!("the ranks disagree: {cause}"));
        let all = self.reduce(serde_json::to_vec(&[own]).map_err(fault)?, |all, next| {
            all.extend(next);
            Ok(())
        })?;
        let lists = serde_json::Deserializer::from_slice(&all).into_iter();
        lists.map(|list| list.map(|[value]: [T; 1]| value).map_err(fault)).collect()
    }

    /// The sum over the ranks, taken in their order, so that it is the same in every run.
    pub fn all_reduce(&self, own: &[f32]) -> Result<Vec<f32>, Error> {
        let bytes = own.iter().flat_map(|value| value.to_le_bytes()).collect();
        let sums = self.reduce(bytes, |sums, terms| {
            if sums.len() != terms.len() {
                return Err("the ranks train models of different sizes".into());
            }
            for (sum, &term) in sums.as_chunks_mut().0.iter_mut().zip(terms.as_chunks().0) {
                *sum = (f32::from_le_bytes(*sum) + f32::from_le_bytes(term)).to_le_bytes();
            }
            Ok(())
        })?;
        Ok(sums.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    /// Rank 0 merges each rank's bytes into its own, and sends all the result.
    fn reduce(
        &self,
        mut own: Vec<u8>,
        merge: impl Fn(&mut Vec<u8>, Vec<u8>) -> Result<(), String>,
    ) -> Result<Vec<u8>, Error> {
        let Some(Network { transport, runtime, deadline }) = &self.network else {
            return Ok(own);
        };
        let transport = &mut *transport.borrow_mut();
        within(runtime, *deadline, async {
            match transport {
                Transport::Follower(leader) => {
                    leader.send(&own).await?;
                    leader.receive().await
                }
                Transport::Leader(followers) => {
                    for follower in followers.iter_mut() {
                        merge(&mut own, follower.receive().await?)?;
                    }
                    for follower in followers {
                        follower.send(&own).await?;
                    }
                    Ok(own)
                }
            }
        })
    }
}

fn within<T>(
    runtime: &Runtime,
    deadline: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, Error> {
    let late =
        |_| Err(format!("another rank has not answered in {deadline:?}, which --deadline sets"));
    let result = runtime.block_on(async { tokio::time::timeout(deadline, work).await });
    result.unwrap_or_else(late).map_err(Error::Team)
}
