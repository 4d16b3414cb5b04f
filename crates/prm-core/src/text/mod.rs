//! Between text and token ids. Whatever a user's text spells, it never becomes a special token.

mod chat;
mod files;
mod framed;
mod layout;
mod plain;
mod preset;
mod steps;
mod template;

pub use chat::{ChatTokenizer, Prompt};
pub(crate) use files::TokenizerFiles;
pub use layout::{Joined, Layout, LayoutChoice};
pub(crate) use preset::{Sign, StoredHead};
pub use steps::{EncodeError, StepTokenizer};
