//! The attention kernels on WGPU, against the plain version on the CPU.

use std::array;

use burn::backend::{Autodiff, Wgpu};
use burn::prelude::Tensor;
use burn::tensor::backend::AutodiffBackend;
use itertools::Itertools;
use proptest::prelude::*;

use crate::ops::{AttentionPattern, plain};
use crate::testing::{Cpu, assert_close, noise, seeded, sequences, values};
use crate::{Forest, FusedOps};

fn output_and_gradients<B: AutodiffBackend>(
    shapes: [[usize; 2]; 3],
    attend: impl Fn([Tensor<B, 2>; 3]) -> Tensor<B, 2>,
) -> Vec<f32> {
    let inputs: [_; 3] = array::from_fn(|i| noise(shapes[i], i as u64).require_grad());
    let output = attend(inputs.clone());
    let grads = (output.clone() * noise(output.dims(), 99)).sum().backward();
    let gradients = inputs.iter().flat_map(|input| values(input.grad(&grads).unwrap()));
    values(output).into_iter().chain(gradients).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(16) })]

    #[test]
    fn the_kernels_equal_the_reference_on_wgpu(
        sequences in sequences(),
        (key_heads, group, head_size) in prop::sample::select(&[(1, 1, 2), (2, 3, 20), (1, 2, 128)][..]),
        window in prop::option::of(1..30usize),
    ) {
        let forest = Forest::new(&sequences.iter().collect_vec());
        let keys = [forest.tokens(), key_heads * head_size];
        let shapes = [[keys[0], keys[1] * group], keys, keys];
        let pattern = AttentionPattern { ancestry: forest.ancestry, head_size, window };
        assert_close(
            &output_and_gradients(shapes, |it| Autodiff::<Wgpu>::forest_attention(it, &pattern)),
            &output_and_gradients::<Cpu>(shapes, |it| plain::forest_attention(it, &pattern)),
            1e-4,
        );
    }
}
