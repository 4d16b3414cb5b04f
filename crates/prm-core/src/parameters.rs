//! A module's parameters by name.
//!
//! Burn keys gradients and optimizer state by ids that are random in each process. Names are the
//! same in every run, and give sums a fixed order.

use std::collections::BTreeMap;

use burn::module::{AutodiffModule, Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::prelude::{Backend, Tensor, TensorData};
use burn::tensor::DType;
use burn::tensor::backend::AutodiffBackend;
use xxhash_rust::xxh3::Xxh3;

pub use crate::kernels::adam::AdamStep;
use crate::tensors::{from_values, normal, to_host};

/// One flat tensor for each trained parameter: its values, its gradient, or a moment of that.
pub type Named<B> = BTreeMap<String, Tensor<B, 1>>;

/// Copies a tensor to the host when called.
pub(crate) type Fetch = Box<dyn FnOnce() -> TensorData>;

/// A trained matrix of normal values that depend on `seed` and `name` alone.
pub fn random<B: Backend>(
    name: &str,
    shape: [usize; 2],
    deviation: f32,
    seed: u64,
    device: &B::Device,
) -> Param<Tensor<B, 2>> {
    let values = normal(shape[0] * shape[1], deviation, seed, name);
    Param::initialized(ParamId::new(), from_values(values, shape, device).require_grad())
}

/// The values of the parameters that train.
pub fn values<B: AutodiffBackend>(module: &impl AutodiffModule<B>) -> Named<B::InnerBackend> {
    collect_trained(module, None)
}

/// The name and size of each parameter that trains, in the module's order.
pub fn sizes<B: AutodiffBackend>(module: &impl AutodiffModule<B>) -> Vec<(String, usize)> {
    struct Sizes(Vec<(String, usize)>);
    impl<B: Backend> Action<B> for Sizes {
        fn act<const D: usize>(&mut self, name: String, tensor: Tensor<B, D>) -> Tensor<B, D> {
            self.0.extend(tensor.is_require_grad().then(|| (name, tensor.shape().num_elements())));
            tensor
        }
    }
    Walk::new(Sizes(Vec::new())).over(module).0
}

/// The gradients of the parameters that train and had a part in the loss.
pub fn gradients<B: AutodiffBackend>(
    module: &impl AutodiffModule<B>,
    mut gradients: B::Gradients,
) -> Named<B::InnerBackend> {
    collect_trained(module, Some(&mut gradients))
}

/// Replaces the named parameters' values, each by as many new ones.
pub fn replace<B: AutodiffBackend, M: AutodiffModule<B>>(
    module: M,
    values: Named<B::InnerBackend>,
) -> M {
    struct Replace<B: AutodiffBackend>(Named<B::InnerBackend>);
    impl<B: AutodiffBackend> Action<B> for Replace<B> {
        fn act<const D: usize>(&mut self, name: String, old: Tensor<B, D>) -> Tensor<B, D> {
            match self.0.remove(&name) {
                Some(new) => Tensor::from_inner(new.reshape(old.dims())).require_grad(),
                None => old,
            }
        }
    }
    module.map(&mut Walk::new(Replace(values)))
}

/// Every parameter under its stored name, in module order. A packed weight is not a parameter.
pub(crate) fn stored_tensors<B: Backend>(module: &impl Module<B>) -> Vec<(String, Fetch)> {
    struct List(Vec<(String, Fetch)>);
    impl<B: Backend> Action<B> for List {
        fn act<const D: usize>(&mut self, name: String, tensor: Tensor<B, D>) -> Tensor<B, D> {
            let copy = tensor.clone();
            self.0.push((name, Box::new(move || to_host(copy))));
            tensor
        }
    }
    Walk::new(List(Vec::new())).over(module).0
}

/// Adds a module's parameters to a hash.
pub(crate) fn hash_tensors<B: Backend>(hash: &mut Xxh3, module: &impl Module<B>) {
    stored_tensors(module).into_iter().for_each(|(_, data)| hash.update(data().as_bytes()));
}

pub(crate) fn is_adapter(name: &str) -> bool {
    name.contains(".lora_")
}

/// Makes the chosen parameters train, in `f32`.
pub(crate) fn unfreeze<B: Backend, M: Module<B>>(module: M, chosen: fn(&str) -> bool) -> M {
    struct Unfreeze(fn(&str) -> bool);
    impl<B: Backend> Action<B> for Unfreeze {
        fn act<const D: usize>(&mut self, name: String, tensor: Tensor<B, D>) -> Tensor<B, D> {
            if self.0(&name) { tensor.cast(DType::F32).detach().require_grad() } else { tensor }
        }
    }
    module.map(&mut Walk::new(Unfreeze(chosen)))
}

fn collect_trained<B: AutodiffBackend>(
    module: &impl Module<B>,
    gradients: Option<&mut B::Gradients>,
) -> Named<B::InnerBackend> {
    struct Collect<'a, B: AutodiffBackend>(Named<B::InnerBackend>, Option<&'a mut B::Gradients>);
    impl<B: AutodiffBackend> Action<B> for Collect<'_, B> {
        fn act<const D: usize>(&mut self, name: String, tensor: Tensor<B, D>) -> Tensor<B, D> {
            let found = match &mut self.1 {
                _ if !tensor.is_require_grad() => None,
                Some(gradients) => tensor.grad_remove(gradients),
                None => Some(tensor.clone().inner()),
            };
            self.0
                .extend(found.map(|found| (name, found.reshape([tensor.shape().num_elements()]))));
            tensor
        }
    }
    Walk::new(Collect::<B>(Named::new(), gradients)).over(module).0
}

/// What to do with each parameter. A closure cannot be generic over the rank.
trait Action<B: Backend> {
    fn act<const D: usize>(&mut self, name: String, tensor: Tensor<B, D>) -> Tensor<B, D>;
}

/// Goes through a module, keeping track of the path.
struct Walk<A> {
    path: Vec<String>,
    action: A,
}

impl<A> Walk<A> {
    fn new(action: A) -> Self {
        Self { path: Vec::new(), action }
    }

    fn over<B: Backend>(mut self, module: &impl Module<B>) -> A
    where
        A: Action<B>,
    {
        module.visit(&mut self);
        self.action
    }

    /// The path, as transformers and PEFT spell it.
    fn name(&self) -> String {
        self.path
            .join(".")
            .replace(".moe.", ".mlp.")
            .replace("linear_attn.a_log", "linear_attn.A_log")
            .replace(".lora.a", ".lora_A.weight")
            .replace(".lora.b", ".lora_B.weight")
    }
}

impl<B: Backend, A: Action<B>> ModuleVisitor<B> for Walk<A> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        self.action.act(self.name(), param.val());
    }
}

impl<B: Backend, A: Action<B>> ModuleMapper<B> for Walk<A> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let (id, tensor, _) = param.consume();
        Param::initialized(id, self.action.act(self.name(), tensor))
    }
}
