//! The CubeCL attention kernels on WGPU, against the plain version on the CPU.
//!
//! This is not among prm-core's tests, since those are optimised, and optimising a GPU backend
//! takes minutes.

use burn::backend::{Autodiff, Flex, Wgpu};
use burn::prelude::Tensor;
use burn::tensor::backend::AutodiffBackend;
use itertools::{Itertools, iproduct};
use prm_core::internal::{AttentionPattern, Forest, plain_attention};
use prm_core::{FusedOps, Sequence, from_values, to_values};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scratch::assert_close;

/// Sequences that branch off one another at any depth, or not at all.
fn forest(branches: usize, rng: &mut ChaCha8Rng) -> Forest {
    let mut all: Vec<Vec<u32>> = vec![Vec::new()];
    for _ in 0..branches {
        let mut ids = all[rng.random_range(0..all.len())].clone();
        ids.truncate(rng.random_range(0..70));
        ids.extend((0..rng.random_range(1..60)).map(|_| rng.random_range(0..9u32)));
        all.push(ids);
    }
    let sequences = all[1..].iter().map(|ids| Sequence::of_reply(ids, &[])).collect_vec();
    Forest::new(&sequences.iter().collect_vec())
}

fn output_and_gradients<B: AutodiffBackend>(
    shapes: [[usize; 2]; 3],
    attend: impl Fn([Tensor<B, 2>; 3]) -> Tensor<B, 2>,
) -> Vec<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut noise = |shape: [usize; 2]| {
        let values = (0..shape[0] * shape[1]).map(|_| rng.random_range(-1.5..1.5));
        from_values::<B, 2>(values.collect(), shape, &Default::default())
    };
    let inputs = shapes.map(|shape| noise(shape).require_grad());
    let output = attend(inputs.clone());
    let grads = (output.clone() * noise(output.dims())).sum().backward();
    let gradients = inputs.iter().flat_map(|input| to_values(input.grad(&grads).unwrap()));
    to_values(output).into_iter().chain(gradients).map(f64::from).collect()
}

#[test]
fn the_wgpu_kernels_equal_the_reference_in_values_and_gradients() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let heads = [(1, 1, 2), (2, 3, 20), (1, 2, 128)];
    for ((key_heads, group, size), window, branches) in iproduct!(heads, [None, Some(19)], [1, 8]) {
        let forest = forest(branches, &mut rng);
        let keys = [forest.tokens(), key_heads * size];
        let shapes = [[keys[0], keys[1] * group], keys, keys];
        let pattern = AttentionPattern::of(&forest, size, window);
        assert_close(
            &output_and_gradients(shapes, |it| Autodiff::<Wgpu>::forest_attention(it, &pattern)),
            &output_and_gradients::<Autodiff<Flex>>(shapes, |it| plain_attention(it, &pattern)),
            1e-4,
        );
    }
}
