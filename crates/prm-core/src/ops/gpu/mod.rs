//! CUDA and WGPU. Attention is our kernel; all else is plain Burn, which fuses it.

mod kernel;
mod launch;

use std::marker::PhantomData;
use std::{array, fmt};

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::NoCheckpointing};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::prelude::Tensor;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{DType, Shape, TensorPrimitive};
use burn_cubecl::fusion::FusionCubeRuntime;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime};
use burn_fusion::stream::{Operation, OperationStreams};
use burn_fusion::{Fusion, FusionHandle, FusionTensor};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr};

use super::{AttentionPattern, FusedOps, plain};

type Unfused<R, B> = CubeBackend<R, f32, i32, B>;
type Gpu<R, B> = Fusion<Unfused<R, B>>;
/// A tensor that may not have been computed yet.
type Queued<R> = FusionTensor<FusionCubeRuntime<R>>;

impl<R: CubeRuntime, B: BoolElement> FusedOps for Gpu<R, B> {
    const BUCKETS_SHAPES: bool = true;

    fn forest_attention(
        operands: [Tensor<Self, 2>; 3],
        pattern: &AttentionPattern,
    ) -> Tensor<Self, 2> {
        if pattern.head_size > launch::LARGEST_HEAD {
            return plain::forest_attention(operands, pattern);
        }
        let [output, _] = attend::<R, B>(operands.map(|it| it.into_primitive().tensor()), pattern);
        Tensor::from_primitive(TensorPrimitive::Float(output))
    }
}

impl<R: CubeRuntime, B: BoolElement> FusedOps for Autodiff<Gpu<R, B>> {
    const BUCKETS_SHAPES: bool = true;

    fn forest_attention(
        operands: [Tensor<Self, 2>; 3],
        pattern: &AttentionPattern,
    ) -> Tensor<Self, 2> {
        if pattern.head_size > launch::LARGEST_HEAD {
            return plain::forest_attention(operands, pattern);
        }
        let operands: [FloatTensor<Self>; 3] = operands.map(|it| it.into_primitive().tensor());
        let [queries, keys, values] = operands.each_ref().map(|it| it.primitive.clone());
        let [output, log_totals] =
            attend::<R, B>([&queries, &keys, &values].map(Clone::clone), pattern);

        let nodes = operands.each_ref().map(|it| it.node.clone());
        let node = Attended::<B>(pattern.clone(), PhantomData).prepare::<NoCheckpointing>(nodes);
        Tensor::from_primitive(TensorPrimitive::Float(match node.compute_bound().stateful() {
            OpsKind::Tracked(node) => {
                node.finish([queries, keys, values, output.clone(), log_totals], output)
            }
            OpsKind::UnTracked(node) => node.finish(output),
        }))
    }
}

fn attend<R: CubeRuntime, B: BoolElement>(
    operands: [Queued<R>; 3],
    pattern: &AttentionPattern,
) -> [Queued<R>; 2] {
    let (shape, pattern) = (operands[0].shape.clone(), pattern.clone());
    let per_head = Shape::new([shape[0], shape[1] / pattern.head_size]);
    let outputs = [(shape, operands[0].dtype), (per_head, DType::F32)];
    enqueue::<R, B, _, _>(operands, outputs, move |operands| launch::forward(operands, &pattern))
}

/// Attention as a node of the autodiff graph.
#[derive(Debug)]
struct Attended<B>(AttentionPattern, PhantomData<B>);

impl<R: CubeRuntime, B: BoolElement> Backward<Gpu<R, B>, 3> for Attended<B> {
    type State = [Queued<R>; 5];

    fn backward(self, ops: Ops<Self::State, 3>, grads: &mut Gradients, _: &mut Checkpointer) {
        let outputs =
            array::from_fn::<_, 3, _>(|i| (ops.state[i].shape.clone(), ops.state[i].dtype));
        let [queries, keys, values, output, log_totals] = ops.state;
        let grad = grads.consume::<Gpu<R, B>>(&ops.node);
        let (operands, pattern) = ([queries, keys, values, output, log_totals, grad], self.0);
        let pulled =
            enqueue::<R, B, _, _>(operands, outputs, move |it| launch::backward(it, &pattern));
        for (parent, grad) in ops.parents.into_iter().zip(pulled) {
            if let Some(parent) = parent {
                grads.register::<Gpu<R, B>>(parent.id, grad);
            }
        }
    }
}

/// Puts a launch in Burn's stream of operations, to run when those before it have.
fn enqueue<R: CubeRuntime, B: BoolElement, const I: usize, const O: usize>(
    inputs: [Queued<R>; I],
    outputs: [(Shape, DType); O],
    launch: impl Fn([CubeTensor<R>; I]) -> [CubeTensor<R>; O] + Send + Sync + 'static,
) -> [Queued<R>; O] {
    let (client, streams) = (inputs[0].client.clone(), OperationStreams::with_inputs(&inputs));
    let outputs =
        outputs.map(|(shape, dtype)| TensorIr::uninit(client.create_empty_handle(), shape, dtype));
    let description = CustomOpIr::new("forest_attention", &inputs.map(Queued::into_ir), &outputs);
    let operation = OperationIr::Custom(description.clone());
    let execute = Launch::<R>(Box::new(move |handles| {
        let (inputs, outputs) = description.as_fixed::<I, O>();
        let results =
            launch(inputs.each_ref().map(|it| handles.get_float_tensor::<Unfused<R, B>>(it)));
        for (output, result) in outputs.iter().zip(results) {
            handles.register_float_tensor::<Unfused<R, B>>(&output.id, result);
        }
    }));
    let mut queued = client.register(streams, operation, execute);
    array::from_fn(|_| queued.remove(0))
}

type Handles<R> = HandleContainer<FusionHandle<FusionCubeRuntime<R>>>;
type Execute<R> = dyn Fn(&mut Handles<R>) + Send + Sync;

struct Launch<R: CubeRuntime>(Box<Execute<R>>);

impl<R: CubeRuntime> fmt::Debug for Launch<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Launch")
    }
}

impl<R: CubeRuntime> Operation<FusionCubeRuntime<R>> for Launch<R> {
    fn execute(&self, handles: &mut Handles<R>) {
        self.0(handles);
    }
}
