//! The CPU kernels as nodes of Burn's autodiff graph. Each keeps only what its gradients need.

use std::array;
use std::sync::Arc;

use burn::backend::{Autodiff, Flex};
use burn::prelude::Tensor;
use burn::tensor::ops::FloatTensor;

use super::autodiff::{self, Pullback, or_stand_in, primitive};
use super::cpu::{self, Dense, Weight, times_adapted, times_packed, times_weight};
use super::{Adapter, AttentionPattern, FusedOps, Rotation};
use crate::kernels::packed::Packed;
use crate::kernels::{likelihood, matmul, norm, swiglu};

type Cpu = Autodiff<Flex>;

fn record<const N: usize>(
    inputs: [FloatTensor<Cpu>; N],
    forward: impl FnOnce([Dense; N], [bool; N]) -> (Dense, Pullback<Dense, N>),
) -> Tensor<Cpu, 2> {
    autodiff::record(inputs, forward)
}

/// `gradᵀ · input`. A tall result, such as LoRA's `B`, is quicker to compute on its side.
fn weight_gradient(grad: &Dense, input: &Dense) -> Dense {
    let (outputs, inputs) = (grad.dims()[1], input.dims()[1]);
    if inputs > 32 || outputs <= inputs {
        let product = matmul::multiply::<f32>(grad.matrix().transposed().times(input.matrix()));
        return Dense::new(product, [outputs, inputs]);
    }
    Dense::of(weight_gradient(input, grad).into_tensor::<2>().transpose())
}

impl FusedOps for Cpu {
    const IS_CPU: bool = true;

    fn project(
        input: Tensor<Self, 2>,
        weight: Tensor<Self, 2>,
        onto: Option<Tensor<Self, 2>>,
    ) -> Tensor<Self, 2> {
        let (adds, onto) = or_stand_in(onto, &input);
        record(
            [input, weight, onto].map(primitive),
            |[input, weight, onto], [for_input, for_weight, _]| {
                let output =
                    times_weight([&input, &weight], Weight::Transposed, adds.then_some(onto));
                let (weight, input) = (for_input.then_some(weight), for_weight.then_some(input));
                let pullback = Pullback::new(move |grad: Dense| {
                    [
                        weight.map(|it| times_weight([&grad, &it], Weight::AsStored, None)),
                        input.map(|input| weight_gradient(&grad, &input)),
                        Some(grad),
                    ]
                });
                (output, pullback)
            },
        )
    }

    fn project_packed(
        input: Tensor<Self, 2>,
        weight: &Arc<Packed>,
        adapter: Option<Adapter<Self>>,
        onto: Option<Tensor<Self, 2>>,
    ) -> Tensor<Self, 2> {
        let (weight, (adds, onto)) = (weight.clone(), or_stand_in(onto, &input));
        let Some(Adapter { matrices: [a, b], scale }) = adapter else {
            return record([input, onto].map(primitive), |[input, onto], [for_input, _]| {
                let output = times_packed(&input, &weight, None, adds.then_some(onto));
                let pullback = Pullback::new(move |grad: Dense| {
                    let of_input = || times_packed(&grad, weight.transposed(), None, None);
                    [for_input.then(of_input), Some(grad)]
                });
                (output, pullback)
            });
        };
        record([input, a, b, onto].map(primitive), |[input, a, b, onto], [for_input, ..]| {
            let (output, narrow) =
                times_adapted([&input, &a, &b], &weight, scale, adds.then_some(onto));
            let pullback = Pullback::new(move |grad: Dense| {
                let of_narrow = cpu::scaled([&grad, &b], scale, Weight::AsStored);
                let adapter = Some(([&of_narrow, &a], Weight::AsStored));
                [
                    for_input.then(|| times_packed(&grad, weight.transposed(), adapter, None)),
                    Some(weight_gradient(&of_narrow, &input)),
                    Some(weight_gradient(&grad, &narrow)),
                    Some(grad),
                ]
            });
            (output, pullback)
        })
    }

    fn rms_norm(input: Tensor<Self, 2>, weight: Tensor<Self, 1>, epsilon: f32) -> Tensor<Self, 2> {
        record([primitive(input), primitive(weight)], |[input, weight], [for_input, for_weight]| {
            let output = cpu::rms_norm(&input, &weight, epsilon);
            let pullback = Pullback::new(move |grad: Dense| {
                let (dy, x, w) = (grad.values(), input.values(), weight.values());
                [
                    for_input.then(|| input.with(norm::input_gradient(dy, x, w, epsilon))),
                    for_weight.then(|| weight.with(norm::weight_gradient(dy, x, w.len(), epsilon))),
                ]
            });
            (output, pullback)
        })
    }

    fn rotate(input: Tensor<Self, 2>, rotation: &Rotation<Self>) -> Tensor<Self, 2> {
        let tables = [&rotation.cos, &rotation.sin].map(|table| Dense::of(table.clone().inner()));
        record([primitive(input)], |[input], _| {
            let output = cpu::rotate(&input, &tables, 1.0);
            (output, Pullback::new(move |grad: Dense| [Some(cpu::rotate(&grad, &tables, -1.0))]))
        })
    }

    fn swiglu(gate: Tensor<Self, 2>, up: Tensor<Self, 2>) -> Tensor<Self, 2> {
        record([gate, up].map(primitive), |[gate, up], _| {
            let output = cpu::gated(&gate, &up);
            let pullback = Pullback::new(move |grad: Dense| {
                let width = gate.dims()[1];
                let of_gate =
                    swiglu::gate_gradient(grad.values(), gate.values(), up.values(), width);
                [Some(gate.with(of_gate)), Some(cpu::gated(&gate, &grad))]
            });
            (output, pullback)
        })
    }

    fn log_likelihood(logits: Tensor<Self, 2>, targets: &[usize]) -> Tensor<Self, 2> {
        let targets = targets.to_vec();
        record([primitive(logits)], |[logits], _| {
            let output = cpu::log_likelihood(&logits, &targets);
            let kept = output.clone();
            let pullback = Pullback::new(move |grad: Dense| {
                let [grad, values, output] = [&grad, &logits, &kept].map(Dense::values);
                [Some(logits.with(likelihood::gradient(grad, values, &targets, output)))]
            });
            (output, pullback)
        })
    }

    fn forest_attention(
        operands: [Tensor<Self, 2>; 3],
        pattern: &AttentionPattern,
    ) -> Tensor<Self, 2> {
        let pattern = pattern.clone();
        record(operands.map(primitive), |operands, _| {
            let [output, log_totals] = cpu::attention(&operands, &pattern).forward();
            let output = operands[0].with(output);
            let kept = output.clone();
            let pullback = Pullback::new(move |grad: Dense| {
                let given = [kept.values(), &log_totals, grad.values()];
                let mut grads = cpu::attention(&operands, &pattern).backward(given);
                array::from_fn(|i| Some(operands[i].with(std::mem::take(&mut grads[i]))))
            });
            (output, pullback)
        })
    }
}
