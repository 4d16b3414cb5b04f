//! The layers. Their fields carry Hugging Face's names, so a parameter's path is its stored name.

mod attention;
mod block;
mod config;
mod decoder;
mod head;
mod linear;
mod norm;
mod projection;
mod rope;
mod store;
mod weight;

pub(crate) use config::{DecoderConfig, LARGEST_SIZE, LayerConfig};
pub(crate) use decoder::Decoder;
pub(crate) use head::Head;
pub use head::HeadConfig;
pub(crate) use linear::Linear;
pub use projection::{LoraConfig, Projection};
pub(crate) use rope::Rope;
pub(crate) use store::KeyValueStore;
