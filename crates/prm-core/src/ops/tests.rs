//! Each fused operation against its plain version, in values and in gradients.

use std::array;

use burn::backend::Flex;
use burn::prelude::Tensor;
use burn::tensor::DType;
use itertools::Itertools;
use proptest::prelude::*;

use super::*;
use crate::Forest;
use crate::kernels::Matrix;
use crate::kernels::packed::Storage;
use crate::testing::{Cpu, assert_close, noise, seeded, sequences, values};

/// Runs both versions on the same random inputs, and backpropagates the same random gradient.
fn check<const N: usize>(
    shapes: [[usize; 2]; N],
    fused: impl Fn([Tensor<Cpu, 2>; N]) -> Tensor<Cpu, 2>,
    plain: impl Fn([Tensor<Cpu, 2>; N]) -> Tensor<Cpu, 2>,
) {
    let run = |operation: &dyn Fn([Tensor<Cpu, 2>; N]) -> Tensor<Cpu, 2>| {
        let inputs: [_; N] = array::from_fn(|i| noise(shapes[i], i as u64).require_grad());
        let output = operation(inputs.clone());
        let grads = (output.clone() * noise(output.dims(), 99)).sum().backward();
        let gradients = inputs.iter().flat_map(|input| values(input.grad(&grads).unwrap()));
        values(output).into_iter().chain(gradients).collect_vec()
    };
    assert_close(&run(&fused), &run(&plain), 1e-4);
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn linear(rows in 1..30usize, inputs in 1..70usize, outputs in 1..70usize) {
        let shapes = [[rows, inputs], [outputs, inputs]];
        check(shapes, |[x, w]| Cpu::project(x, w, None), |[x, w]| plain::linear(x, w, None));
        check(
            [shapes[0], shapes[1], [rows, outputs]],
            |[x, w, onto]| Cpu::project(x, w, Some(onto)),
            |[x, w, onto]| plain::linear(x, w, Some(onto)),
        );
    }

    #[test]
    fn packed(rows in 1..60usize, inputs in 1..140usize, outputs in 1..140usize, rank in 1..9usize) {
        let weight = || noise::<Cpu>([outputs, inputs], 50) * 0.1;
        let packed = &Arc::new(Packed::new(Matrix::new(&values(weight()), inputs), Storage::F32));
        let [x, a, b, onto] = [[rows, inputs], [rank, inputs], [outputs, rank], [rows, outputs]];
        let adapter = |a, b| Some(Adapter { matrices: [a, b], scale: 0.03 });
        check(
            [x, onto],
            |[x, onto]| Cpu::project_packed(x, packed, None, Some(onto)),
            |[x, onto]| plain::linear(x, weight(), Some(onto)),
        );
        check(
            [x, a, b],
            |[x, a, b]| Cpu::project_packed(x, packed, adapter(a, b), None),
            |[x, a, b]| plain::adapted(x, weight(), adapter(a, b), None),
        );
        check(
            [x, a, b, onto],
            |[x, a, b, onto]| Cpu::project_packed(x, packed, adapter(a, b), Some(onto)),
            |[x, a, b, onto]| plain::adapted(x, weight(), adapter(a, b), Some(onto)),
        );
    }

    #[test]
    fn adam_w(len in 1..40_000usize, steps in 0..50usize) {
        let mut operands: [Tensor<Flex, 1>; 4] = array::from_fn(|i| noise([1, len], i as u64).reshape([len]));
        operands[3] = operands[3].clone().abs();
        let step = AdamStep { steps, rate: 0.1, betas: (0.9, 0.98), epsilon: 0.01, weight_decay: 0.2, gradient_scale: 0.7 };
        let all = |tensors: [Tensor<Flex, 1>; 3]| tensors.map(values).concat();
        assert_close(&all(Flex::adam_w(operands.clone(), step)), &all(plain::adam_w(operands, step)), 1e-5);
    }

    #[test]
    fn rms_norm(rows in 1..150usize, width in 2..70usize) {
        check(
            [[rows, width], [1, width]],
            |[x, w]| Cpu::rms_norm(x, w.reshape([width]), 1e-2),
            |[x, w]| plain::rms_norm(x, w.reshape([width]), 1e-2),
        );
    }

    #[test]
    fn rotate(tokens in 1..20usize, heads in 1..4usize, half in 1..20usize) {
        let rotation = Rotation { cos: noise([tokens, half], 7), sin: noise([tokens, half], 8) };
        let shape = [tokens, 2 * heads * half];
        check([shape], |[x]| Cpu::rotate(x, &rotation), |[x]| plain::rotate(x, &rotation));
    }

    #[test]
    fn swiglu(rows in 1..20usize, width in 1..70usize) {
        check([[rows, width]; 2], |[g, u]| Cpu::swiglu(g * 9, u), |[g, u]| plain::swiglu(g * 9, u));
    }

    #[test]
    fn log_likelihood(rows in 1..20usize, classes in 1..70usize) {
        let targets = (0..rows).map(|row| row * 7 % classes).collect_vec();
        check(
            [[rows, classes]],
            |[x]| Cpu::log_likelihood(x * 9, &targets),
            |[x]| plain::log_likelihood(x * 9, &targets),
        );
    }

    #[test]
    fn forest_attention(
        sequences in sequences(),
        (key_heads, group, head_size) in (1..3usize, 1..4usize, 1..20usize),
        window in prop::option::of(1..30usize),
    ) {
        let forest = Forest::new(&sequences.iter().collect_vec());
        let keys = [forest.tokens(), key_heads * head_size];
        let pattern = AttentionPattern::of(&forest, head_size, window);
        check(
            [[keys[0], keys[1] * group], keys, keys],
            |operands| Cpu::forest_attention(operands, &pattern),
            |operands| plain::forest_attention(operands, &pattern),
        );
    }
}

#[test]
fn weights_in_16_bits_are_widened_exactly() {
    for dtype in [DType::BF16, DType::F16] {
        let (input, weight) = (noise::<Flex>([5, 33], 0), noise::<Flex>([21, 33], 1).cast(dtype));
        let widened = Flex::project(input.clone(), weight.clone().cast(DType::F32), None);
        assert_eq!(values(Flex::project(input, weight, None)), values(widened));
    }
}
