//! `prm eval`.

mod show;

use std::io::Write;
use std::path::PathBuf;

use prm_core::Threshold;
use prm_data::metrics::{Goal, Settings, read_scores};
use prm_train::Scorer;
use prm_train::eval::{Benchmark, Kind};
use serde_json::json;

use crate::flags::{DataFlags, ScorerFlags, refuse_if};
use crate::output::{self, with_stdout};
use crate::terminal::Progress;

/// Measure a model, or its scores, on labelled data
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  prm eval first-error --data gsm8k.json math.json --model runs/lca-lora"
)]
#[command(group = clap::ArgGroup::new("scorer").required(true))]
pub struct Args {
    /// What to measure
    kind: Kind,
    /// The labelled data. Several files are reported one by one, and on average
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    data: Vec<PathBuf>,
    /// A model's folder or Hub id
    #[arg(long, group = "scorer")]
    model: Option<String>,
    /// Lines with `step_scores`, one for each solution, from any model
    #[arg(long, value_name = "PATH", group = "scorer")]
    #[arg(conflicts_with_all = ["device", "dtype", "max_tokens", "layout", "separator", "batch_tokens", "cache"])]
    scores: Option<PathBuf>,
    /// Use the threshold that is best on this very data, which flatters the figures
    #[arg(long, conflicts_with = "threshold")]
    calibrate: bool,
    /// Seeds the intervals, and the subsets of best-of-n
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print every figure, as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scoring: ScorerFlags,
    #[command(flatten)]
    reading: DataFlags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let sets_threshold = self.calibrate || self.scoring.verdict.threshold.is_some();
        let only_ranks = self.kind == Kind::Pairs;
        refuse_if(sets_threshold && only_ranks, "these figures use no threshold")?;
        let options = match &self.model {
            Some(model) => self.reading.options_for(model)?,
            None => self.reading.options()?,
        };
        let benchmark = Benchmark::read(&self.data, &options)?;
        benchmark.check(self.kind)?;
        let mut settings = Settings::default();
        let (scores, mut threshold) = if let Some(model) = &self.model {
            let scorer = Scorer::load(model, &self.scoring.options())?;
            settings = scorer.settings();
            (benchmark.score(&scorer, &mut Progress::new())?, scorer.threshold().clone())
        } else {
            settings.aggregate = self.scoring.verdict.aggregate.unwrap_or_default();
            let threshold =
                self.scoring.verdict.threshold.map_or_else(Threshold::default, Threshold::given);
            (read_scores(self.scores.unwrap_or_default(), benchmark.solutions())?, threshold)
        };
        if self.calibrate {
            threshold = benchmark.calibrate(
                &scores,
                Goal::BestF1,
                settings.aggregate,
                "the data being reported",
            )?;
        }
        (settings.threshold, settings.seed) = (threshold.value, self.seed);
        let report = benchmark.report(self.kind, &scores, &settings)?;
        let baselines = benchmark.baselines(self.kind, self.seed)?;

        let flattered = !only_ranks && benchmark.chose(&threshold);
        if flattered {
            tracing::warn!(
                "the threshold was chosen on this very data, so the figures that use it are optimistic"
            );
        }
        with_stdout(|out| {
            if !self.json {
                show::report(out, self.kind, &report, &baselines)?;
                return Ok(writeln!(
                    out,
                    "\naggregate {}; threshold {:.3}: {}",
                    settings.aggregate, threshold.value, threshold.method
                )?);
            }
            let mut object = json!(report);
            object["baselines"] = baselines.iter().map(|(name, it)| (*name, json!(it))).collect();
            object["aggregate"] = json!(settings.aggregate);
            object["threshold"] = json!(threshold.value);
            object["threshold_method"] = json!(threshold.method);
            object["threshold_chosen_on_this_data"] = json!(flattered);
            Ok(output::json_line(out, &object)?)
        })
    }
}
