//! `cargo xtask reproduce`: the comparisons in docs/results.md, from shipped recipes.

mod arithmetic;
mod lab;
mod real;
mod tools;
mod variables;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Parser;

use lab::Lab;

type Comparison = fn(&Lab) -> Result<()>;

const COMPARISONS: [(&str, Comparison); 10] = [
    ("prism", variables::prism),
    ("search", variables::search),
    ("grpo", variables::grpo),
    ("prism-causes", arithmetic::prism_causes),
    ("outcomes", arithmetic::outcomes),
    ("alpha", arithmetic::alpha),
    ("labellers", arithmetic::labellers),
    ("tools", tools::turns),
    ("real-outcomes", real::outcomes),
    ("real-pairs", real::pairs),
];

/// Prints each comparison as a Markdown table, and writes a report on its runs. What has been run
/// is not run again.
#[derive(Parser)]
#[command(name = "cargo xtask reproduce")]
struct Args {
    /// The comparisons; by default all that the data allows
    #[arg(value_parser = COMPARISONS.map(|(name, _)| name))]
    only: Vec<String>,
    /// Where the runs and reports go
    #[arg(long, default_value = "runs/reproduce")]
    out: PathBuf,
    /// The folder of public data sets, for the comparisons named real-*
    #[arg(long)]
    data: Option<PathBuf>,
    /// A binary to use, in place of a fresh release build
    #[arg(long)]
    prm: Option<PathBuf>,
}

pub fn run(args: &[std::ffi::OsString], build: impl FnOnce() -> Result<PathBuf>) -> Result<()> {
    let args = Args::parse_from(["reproduce".into()].iter().chain(args));
    let lab = Lab::new(args.prm.map_or_else(build, Ok)?, args.out)?;
    args.data.as_deref().map_or(Ok(()), |data| real::copy_inputs(&lab, data))?;
    for (name, compare) in COMPARISONS {
        let is_named = args.only.iter().any(|only| only == name);
        match (name.starts_with("real") && args.data.is_none(), is_named) {
            (true, true) => bail!("{name} needs --data"),
            (false, _) if is_named || args.only.is_empty() => {
                println!("\n### {name}\n");
                compare(&lab)?;
                lab.report(name)?;
            }
            _ => {}
        }
    }
    Ok(())
}
