//! What a model gives for a batch, in the shapes that losses want.

use burn::prelude::{Backend, Tensor};
use itertools::{Itertools, iproduct};

use crate::FusedOps;
use crate::nn::Head;
use crate::tensors::{from_values, select_rows, to_values};

/// Stands for minus infinity, which would turn into NaN wherever it met zero.
pub(crate) const NEVER: f32 = -1e30;

/// Each sequence's step logits, padded to one length.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepLogits<B: Backend> {
    /// `[sequences, steps]`. The padding is finite and means nothing.
    pub logits: Tensor<B, 2>,
    /// How many steps each sequence has; at least one.
    pub lengths: Vec<usize>,
}

impl<B: Backend> StepLogits<B> {
    /// A tensor like `logits` that holds `value(sequence, step)`, and `padding` past the steps.
    pub fn table(&self, padding: f32, value: impl Fn(usize, usize) -> f32) -> Tensor<B, 2> {
        let shape = self.logits.dims();
        let values = iproduct!(0..shape[0], 0..shape[1]).map(|(sequence, step)| {
            if step < self.lengths[sequence] { value(sequence, step) } else { padding }
        });
        from_values(values.collect(), shape, &self.logits.device())
    }

    /// Weights that give the mean over each sequence's steps.
    pub fn uniform(&self) -> Tensor<B, 2> {
        self.table(0.0, |sequence, _| 1.0 / self.lengths[sequence] as f32)
    }

    /// Added to log weights, this removes the padding.
    pub(crate) fn log_mask(&self) -> Tensor<B, 2> {
        self.table(NEVER, |_, _| 0.0)
    }
}

/// The vectors and logits of a batch of sequences: at the end of the problem, then of each step.
#[derive(Debug)]
pub struct Readout<B: Backend> {
    head: Head<B>,
    /// `[reads, width]`
    vectors: Tensor<B, 2>,
    /// `[reads]`
    logits: Tensor<B, 1>,
    /// Where each sequence's rows start, and where the last one's end.
    starts: Vec<usize>,
}

impl<B: FusedOps> Readout<B> {
    pub(crate) fn new(head: Head<B>, vectors: Tensor<B, 2>, lengths: Vec<usize>) -> Self {
        let mut starts = vec![0];
        for length in &lengths {
            starts.push(starts[starts.len() - 1] + length);
        }
        Self { logits: head.forward(vectors.clone(), &lengths), head, vectors, starts }
    }

    /// The logits of the steps. Every sequence must have one.
    pub fn steps(&self) -> StepLogits<B> {
        let (rows, shape) = self.padded_rows();
        let lengths = self.spans().map(|(start, end)| end - start - 1).collect();
        StepLogits { logits: select_rows(self.logits.clone(), &rows).reshape(shape), lengths }
    }

    /// The vectors of the steps, padded as [`steps`](Self::steps) is: `[sequences, steps, width]`.
    pub fn step_vectors(&self) -> Tensor<B, 3> {
        let (rows, [sequences, steps]) = self.padded_rows();
        select_rows(self.vectors.clone(), &rows).reshape([sequences, steps, self.vectors.dims()[1]])
    }

    /// Each sequence's last logit, which is the problem's own if there are no steps: `[sequences]`.
    pub fn last(&self) -> Tensor<B, 1> {
        select_rows(self.logits.clone(), &self.spans().map(|(_, end)| end - 1).collect_vec())
    }

    /// The logit of each `[sequence, steps]`: after so many of its steps, or of the problem at 0.
    pub fn at(&self, places: impl Iterator<Item = [usize; 2]>) -> Tensor<B, 1> {
        let rows = places.map(|[sequence, steps]| self.starts[sequence] + steps);
        select_rows(self.logits.clone(), &rows.collect_vec())
    }

    /// Runs the head on other vectors, each on its own: `[rows, width]` to `[rows]`.
    #[doc(hidden)]
    pub fn apply_head(&self, vectors: Tensor<B, 2>) -> Tensor<B, 1> {
        let rows = vectors.dims()[0];
        self.head.forward(vectors, &vec![1; rows])
    }

    /// Each sequence's logits on the host: the problem's first, then the steps'.
    #[doc(hidden)]
    pub fn into_logits(self) -> Vec<Vec<f32>> {
        let values = to_values(self.logits.clone());
        self.spans().map(|(start, end)| values[start..end].to_vec()).collect()
    }

    fn spans(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.starts.iter().copied().tuple_windows()
    }

    /// The row of each step, with each sequence's last row repeated as its padding.
    fn padded_rows(&self) -> (Vec<usize>, [usize; 2]) {
        let steps = self.spans().map(|(start, end)| end - start - 1).fold(1, usize::max);
        let rows = iproduct!(self.spans(), 1..=steps)
            .map(|((start, end), step)| (start + step).min(end - 1));
        (rows.collect(), [self.starts.len() - 1, steps])
    }
}
