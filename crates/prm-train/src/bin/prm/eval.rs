//! `prm eval`.

use std::io::Write;
use std::path::PathBuf;

use prm_core::Threshold;
use prm_data::metrics::{Goal, Report, Settings, read_scores};
use prm_train::Scorer;
use prm_train::eval::{Benchmark, Kind};
use serde_json::json;

use crate::flags::{DataFlags, ScorerFlags, refuse_if};
use crate::output::{self, Stdout, with_stdout};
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
    /// Print one JSON object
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
        let only_ranks = matches!(self.kind, Kind::Pairs | Kind::BestOfN);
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

        let flattered = !only_ranks && benchmark.chose(&threshold);
        if flattered {
            tracing::warn!(
                "the threshold was chosen on this very data, so the figures that use it are optimistic"
            );
        }
        with_stdout(|out| {
            if !self.json {
                show(out, &report)?;
                return Ok(writeln!(
                    out,
                    "\naggregate {}; threshold {:.3}: {}",
                    settings.aggregate, threshold.value, threshold.method
                )?);
            }
            let mut object = json!(report);
            object["aggregate"] = json!(settings.aggregate);
            object["threshold"] = json!(threshold.value);
            object["threshold_method"] = json!(threshold.method);
            object["threshold_chosen_on_this_data"] = json!(flattered);
            Ok(output::json_line(out, &object)?)
        })
    }
}

/// The figures with their 95% intervals and the counts, then each subset's first figures.
fn show(out: &mut Stdout, report: &Report) -> std::io::Result<()> {
    let figures = report
        .figures
        .iter()
        .map(|figure| vec![figure.name.clone(), output::rate(figure.value, figure.interval)]);
    let counts =
        report.counts.iter().map(|(name, count)| vec![name.to_string(), count.to_string()]);
    output::table(out, figures.chain(counts))?;
    if report.subsets.is_empty() {
        return Ok(());
    }
    let names = report.figures.iter().take(3).map(|figure| figure.name.as_str());
    let header = ["subset"].into_iter().chain(names.clone()).map(String::from).collect();
    let rows = report.subsets.iter().map(|(subset, report)| {
        let figures = names.clone().map(|name| output::rate(report.figure(name), None));
        [output::printable(subset)].into_iter().chain(figures).collect()
    });
    writeln!(out)?;
    output::table(out, [header].into_iter().chain(rows))
}
