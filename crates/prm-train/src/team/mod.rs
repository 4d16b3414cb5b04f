//! Data-parallel training. Every rank works out the same batch, runs its own share of it, and
//! gets the sum of all the gradients, so all hold the same weights.

mod link;
mod membership;

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use link::Links;
pub use membership::Membership;

use crate::Error;

/// The processes of a run. Each must make the same calls in the same order.
pub struct Team {
    pub rank: usize,
    pub size: usize,
    network: Option<Network>,
}

struct Network {
    links: RefCell<Links>,
    runtime: Runtime,
    deadline: Duration,
}

impl Team {
    pub fn join(membership: Option<&Membership>) -> Result<Self, Error> {
        let Some(membership) = membership.filter(|membership| membership.size > 1) else {
            return Ok(Self { rank: 0, size: 1, network: None });
        };
        let &Membership { rank, size, deadline, ref address, port } = membership;
        if rank >= size {
            return Err(Error::Unusable(format!("RANK is {rank}, and must be below {size}")));
        }
        tracing::info!("rank {rank} of {size}: meeting the others at {address}:{port}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let links = within(&runtime, deadline, Links::connect(membership))?.into();
        Ok(Self { rank, size, network: Some(Network { links, runtime, deadline }) })
    }

    pub fn leads(&self) -> bool {
        self.rank == 0
    }

    /// This rank's run of `count` things.
    pub fn share(&self, count: usize) -> Range<usize> {
        count * self.rank / self.size..count * (self.rank + 1) / self.size
    }

    /// Rank 0 does the work first, and the others once it has.
    pub fn leader_first<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        if self.leads() {
            let result = work()?;
            self.gather(()).map(|_| result)
        } else {
            self.gather(()).and_then(|_| work())
        }
    }

    /// Every rank's value, in order.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>, Error> {
        if self.size == 1 {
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
    pub fn sum(&self, own: &[f32]) -> Result<Vec<f32>, Error> {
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
        let Some(Network { links, runtime, deadline }) = &self.network else {
            return Ok(own);
        };
        let links = &mut *links.borrow_mut();
        within(runtime, *deadline, async {
            match links {
                Links::Follower(leader) => {
                    leader.send(&own).await?;
                    leader.receive().await
                }
                Links::Leader(followers) => {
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
