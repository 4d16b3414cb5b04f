//! The operations on tensors that every transport has.

use burn::prelude::Tensor;
use prm_core::{FusedOps, from_values, to_values};

use crate::Error;

pub type Collected<B> = Result<Tensor<B, 1>, Error>;

/// Every rank passes a tensor of the same size.
pub trait Collectives<B: FusedOps> {
    /// The sum over the ranks.
    fn all_reduce(&self, own: Tensor<B, 1>) -> Collected<B>;

    /// This rank's equal part of that sum.
    fn reduce_scatter(&self, own: Tensor<B, 1>) -> Collected<B>;

    /// Every rank's part, in order.
    fn all_gather(&self, own: Tensor<B, 1>) -> Collected<B>;

    /// Rank 0's tensor.
    fn broadcast(&self, own: Tensor<B, 1>) -> Collected<B>;
}

#[derive(Clone, Copy)]
pub enum Operation {
    AllReduce,
    ReduceScatter,
    AllGather,
    Broadcast,
}

/// A transport that works on the host's memory.
pub trait OnHost {
    fn run(&self, operation: Operation, own: Vec<f32>) -> Result<Vec<f32>, Error>;
}

fn on_host<B: FusedOps>(by: &dyn OnHost, operation: Operation, own: Tensor<B, 1>) -> Collected<B> {
    let device = own.device();
    let values = by.run(operation, to_values(own))?;
    let shape = [values.len()];
    Ok(from_values(values, shape, &device))
}

impl<B: FusedOps, T: OnHost> Collectives<B> for T {
    fn all_reduce(&self, own: Tensor<B, 1>) -> Collected<B> {
        on_host(self, Operation::AllReduce, own)
    }

    fn reduce_scatter(&self, own: Tensor<B, 1>) -> Collected<B> {
        on_host(self, Operation::ReduceScatter, own)
    }

    fn all_gather(&self, own: Tensor<B, 1>) -> Collected<B> {
        on_host(self, Operation::AllGather, own)
    }

    fn broadcast(&self, own: Tensor<B, 1>) -> Collected<B> {
        on_host(self, Operation::Broadcast, own)
    }
}
