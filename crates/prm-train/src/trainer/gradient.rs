//! An update's loss and gradients, summed over its micro-batches and over the ranks.

use burn::module::AutodiffModule;
use burn::prelude::Tensor;
use itertools::Itertools;
use prm_core::internal::Recomputation;
use prm_core::parameters::{self, Named};
use prm_core::{FusedOps, TrainingOps, from_values, to_values};

use crate::Error;
use crate::distributed::ProcessGroup;

/// A whole update's sums, which are the same on every rank.
pub(super) struct Totals<B: FusedOps> {
    pub gradients: Named<B>,
    /// The length of the gradients as one vector.
    pub norm: f32,
    pub loss: f32,
}

#[derive(Default)]
pub struct Gradient<B: TrainingOps> {
    losses: Vec<Tensor<B::InnerBackend, 1>>,
    sums: Named<B::InnerBackend>,
}

impl<B: TrainingOps> Gradient<B> {
    /// Adds a micro-batch. `count` is that of the terms of the whole update, so that the result
    /// does not depend on how the update is cut.
    pub fn add(
        &mut self,
        trained: &impl AutodiffModule<B>,
        (summed, recomputation): (Tensor<B, 1>, Recomputation<B>),
        count: usize,
    ) {
        let loss = summed / count as f32;
        recomputation.backward(&loss, |gradients| {
            for (name, gradient) in parameters::gradients(trained, gradients) {
                let sum = self.sums.remove(&name).into_iter().fold(gradient, FusedOps::accumulate);
                self.sums.insert(name, sum);
            }
        });
        self.losses.push(loss.inner());
    }

    /// The totals of all the ranks, which may each have gradients for only some of `parameters`.
    pub(super) fn into_totals(
        mut self,
        parameters: &Named<B::InnerBackend>,
        ranks: &ProcessGroup,
    ) -> Result<Totals<B::InnerBackend>, Error> {
        let Some(device) =
            parameters.values().next().map(Tensor::device).filter(|_| ranks.world_size > 1)
        else {
            let (norm, loss) = norm_and_sum(&self.sums, self.losses);
            return Ok(Totals { gradients: self.sums, norm, loss });
        };
        // One buffer: the loss, then for each parameter whether it has a gradient, and that.
        let tensor = |values: &[f32]| from_values(values.to_vec(), [values.len()], &device);
        let mut own = vec![self.losses.into_iter().fold(tensor(&[0.0]), Tensor::add)];
        for (name, values) in parameters {
            let gradient = self.sums.remove(name);
            own.push(tensor(&[gradient.is_some().into()]));
            own.push(gradient.unwrap_or_else(|| values.zeros_like()));
        }
        let sums = ranks.all_reduce(&to_values(Tensor::cat(own, 0)))?;
        let mut rest = sums.as_slice();
        let mut take = |len| rest.split_off(..len).unwrap_or_default();
        let (loss, mut squares) = (take(1).iter().sum(), 0.0);
        let gradients = parameters.iter().filter_map(|(name, values)| {
            let (is_used, sum) = (take(1) != [0.0], take(values.dims()[0]));
            // On the host, since devices may round differently, and the ranks would drift apart.
            squares += sum.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
            is_used.then(|| (name.clone(), tensor(sum)))
        });
        Ok(Totals { gradients: gradients.collect(), norm: squares.sqrt() as f32, loss })
    }
}

/// The length of all the tensors as one vector, and the sum of `terms`, in one wait for the device.
pub fn norm_and_sum<B: FusedOps>(tensors: &Named<B>, terms: Vec<Tensor<B, 1>>) -> (f32, f32) {
    let squares = tensors.values().cloned().map(B::sum_of_squares);
    let values = to_values(Tensor::cat(squares.chain(terms).collect_vec(), 0));
    let (squares, terms) = values.split_at(tensors.len());
    (squares.iter().copied().map(f64::from).sum::<f64>().sqrt() as f32, terms.iter().sum())
}
