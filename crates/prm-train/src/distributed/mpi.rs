//! Collectives by MPI. Its calls cannot be given up, so a thread of their own makes them.

use std::rc::Rc;
use std::sync::mpsc::{Receiver, Sender, channel};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::collectives::{OnHost, Operation};
use super::socket::Sockets;
use crate::Error;

pub struct Mpi {
    sockets: Rc<Sockets>,
    /// `None` asks for MPI to be finalised.
    calls: Sender<Option<(Operation, Vec<f32>)>>,
    results: Receiver<Vec<f32>>,
}

impl Mpi {
    /// The inner error says why MPI cannot serve these ranks.
    pub fn join(sockets: &Rc<Sockets>, place: [usize; 2]) -> Result<Result<Self, String>, Error> {
        let ((calls, waiting), (answer, results)) = (channel(), channel());
        let (tell, told) = channel();
        std::thread::spawn(move || {
            let started = mpi::initialize_with_threading(Threading::Funneled);
            let world = started.as_ref().map(|(universe, _)| universe.world());
            _ = tell.send(world.as_ref().map(|it| [it.rank(), it.size()].map(|it| it as usize)));
            while let (Some(world), Ok(call)) = (&world, waiting.recv()) {
                let Some((operation, own)) = call else { return drop(started) };
                _ = answer.send(run(world, operation, own));
            }
            // Finalising waits for every rank, and one has failed.
            std::mem::forget(started);
        });
        Ok(match sockets.wait_for(&told)? {
            Some(own) if own == place => Ok(Self { sockets: sockets.clone(), calls, results }),
            Some(_) => Err("MPI does not know the other ranks: start them with mpirun".into()),
            None => Err("MPI can be started only once in a process".into()),
        })
    }

    pub fn finalize(&self) {
        _ = self.calls.send(None);
        // The channel closes when the thread ends.
        _ = self.results.recv_timeout(std::time::Duration::from_secs(60));
    }
}

fn run(world: &SimpleCommunicator, operation: Operation, mut own: Vec<f32>) -> Vec<f32> {
    let (size, sum) = (world.size() as usize, SystemOperation::sum());
    let mut result = match operation {
        Operation::AllReduce => vec![0.0; own.len()],
        Operation::ReduceScatter => vec![0.0; own.len() / size],
        Operation::AllGather => vec![0.0; own.len() * size],
        Operation::Broadcast => std::mem::take(&mut own),
    };
    match operation {
        Operation::AllReduce => world.all_reduce_into(&own[..], &mut result[..], sum),
        Operation::ReduceScatter => world.reduce_scatter_block_into(&own[..], &mut result[..], sum),
        Operation::AllGather => world.all_gather_into(&own[..], &mut result[..]),
        Operation::Broadcast => world.process_at_rank(0).broadcast_into(&mut result[..]),
    }
    result
}

impl OnHost for Mpi {
    fn run(&self, operation: Operation, own: Vec<f32>) -> Result<Vec<f32>, Error> {
        _ = self.calls.send(Some((operation, own)));
        self.sockets.wait_for(&self.results)
    }
}
