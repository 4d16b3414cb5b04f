//! `prm export`.

use std::path::PathBuf;

use crate::ExportOptions;
use prm_core::Dtype;

use crate::cli::flags::{LayoutFlags, VerdictFlags};

/// Write a reward model as a folder that transformers loads, with LoRA merged
#[derive(clap::Args)]
#[command(after_help = "Example:\n  prm export --model runs/lca-lora --out my-prm --dtype bf16")]
pub struct Args {
    /// A model's folder or Hub id
    #[arg(long)]
    model: String,
    /// A new folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The type that the weights are written in: auto, f32, bf16 or f16
    #[arg(long, default_value = "auto")]
    dtype: Dtype,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    text: LayoutFlags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let options = ExportOptions {
            dtype: self.dtype,
            layout: self.text.layout,
            separator: self.text.separator,
            threshold: self.verdict.threshold,
            aggregate: self.verdict.aggregate,
        };
        crate::export(&self.model, &options, &self.out)?;
        tracing::info!("{} shows how to use it", self.out.join("README.md").display());
        Ok(())
    }
}
