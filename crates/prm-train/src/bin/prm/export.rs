//! `prm export`.

use std::path::PathBuf;

use crate::flags::ScorerFlags;

/// Write a reward model as a folder that transformers loads, with LoRA merged
#[derive(clap::Args)]
#[command(after_help = "Example:\n  prm export --model runs/lca-lora --out my-prm --dtype bf16")]
#[command(mut_args(|arg| match arg.get_id().as_str() {
    "batch_tokens" | "cache" => arg.hide(true).conflicts_with("out"),
    _ => arg,
}))]
pub struct Args {
    /// A model's folder or Hub id
    #[arg(long)]
    model: String,
    /// A new folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    scoring: ScorerFlags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        prm_train::export(&self.model, &self.scoring.options(), &self.out)?;
        tracing::info!("{} shows how to use it", self.out.join("README.md").display());
        Ok(())
    }
}
