//! The binding behind `prm_rs`. Options come as the command's flags, and records as JSON.

mod job;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prm_data::internal::Reply;
use prm_data::{Dataset, ReadOptions, Reader};
use prm_train::cli::embed;
use prm_train::eval::{Benchmark, Evaluation};
use prm_train::recipe::Backbone;
use prm_train::{Credited, Error, Event, ScoreLine, TokenCredit, stored_splitter, warn_of};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::json;

use job::{raised, run};

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|cause| Error::Unusable(cause.to_string()))
}

/// Rows as JSON lines, or the paths of files.
#[derive(FromPyObject)]
enum Data {
    Rows(String),
    Paths(Vec<PathBuf>),
}

/// A loaded reward model.
#[pyclass(frozen)]
struct Scorer(Arc<prm_train::Scorer>);

#[pymethods]
impl Scorer {
    #[new]
    fn new(model: String, flags: Vec<String>, watcher: &Bound<PyAny>) -> PyResult<Self> {
        let load = move || prm_train::Scorer::load(&model, &embed::scorer_options(&flags)?);
        run(watcher, false, move |_| load()).map(|scorer| Self(scorer.into()))
    }

    fn threshold(&self) -> f64 {
        self.0.threshold().value
    }

    fn credit(&self) -> String {
        format!("{:?}", self.0.credit())
    }

    /// From `[problem, reply]` to `[line, problem, steps, logits]`.
    fn score(&self, rows: String, watcher: &Bound<PyAny>) -> PyResult<String> {
        let scorer = self.0.clone();
        run(watcher, false, move |observer| {
            let splitter = scorer.splitter().cloned().unwrap_or_default();
            let rows = parse::<Vec<(String, Reply)>>(&rows)?.into_iter();
            let read = rows.map(|(problem, reply)| reply.read(&problem, &splitter));
            let (solutions, spans): (Vec<_>, Vec<_>) = read.collect::<Result<_, _>>()?;
            observer.observe(Event::Started { work: "scoring", done: 0, total: solutions.len() });
            let scored = scorer.score(&solutions, observer)?;
            let lines =
                solutions.iter().zip(&scored).zip(spans).map(|((solution, scored), spans)| {
                    let (line, logits) = (
                        ScoreLine::new(solution, scored),
                        scored.as_ref().ok().map(|it| it.logits()),
                    );
                    (line.with_spans(&spans), &solution.problem, &solution.steps, logits)
                });
            serde_json::to_string(&Vec::from_iter(lines)).map_err(|it| Error::Io(it.into()))
        })
    }

    fn evaluate(
        &self,
        kind: String,
        data: Data,
        flags: Vec<String>,
        seed: u64,
        watcher: &Bound<PyAny>,
    ) -> PyResult<String> {
        let scorer = self.0.clone();
        run(watcher, false, move |observer| {
            let (kind, options) = (
                embed::kind(&kind)?,
                embed::read_options(&flags)?.or_split(scorer.splitter().cloned()),
            );
            let benchmark = match data {
                Data::Paths(paths) => Benchmark::read(&paths, &options)?,
                Data::Rows(rows) => Benchmark::of_reader(
                    Path::new("data"),
                    Reader::of_bytes("data", rows.into(), &options)?,
                )?,
            };
            benchmark.check(kind)?;
            let (scores, mut settings) = (benchmark.score(&scorer, observer)?, scorer.settings());
            settings.seed = seed;
            Ok(Evaluation::new((&benchmark, kind), &scores, settings, scorer.threshold())?
                .json
                .to_string())
        })
    }
}

fn dataset(name: &str, rows: String, options: &ReadOptions) -> Result<Dataset, Error> {
    let mut reader = Reader::of_bytes(name, rows.into(), options)?;
    let dataset = Dataset::of_records(&mut reader)?;
    warn_of(Path::new(name), reader.tally());
    Ok(dataset)
}

#[pyfunction]
fn train(
    flags: Vec<String>,
    data: Option<String>,
    eval_data: Option<String>,
    watcher: &Bound<PyAny>,
) -> PyResult<String> {
    run(watcher, true, move |observer| {
        let (recipe, folder, mut options) = embed::training(&flags)?;
        let of_backbone = match &recipe.model.backbone {
            Backbone::Pretrained(name) => stored_splitter(name).ok().flatten(),
            _ => None,
        };
        let reading = recipe.data.read.clone().or_split(of_backbone);
        options.data = data.map(|rows| dataset("data", rows, &reading)).transpose()?;
        options.eval_data =
            eval_data.map(|rows| dataset("eval_data", rows, &reading)).transpose()?;
        let summary = prm_train::train(&recipe, &folder, &options, observer)?;
        Ok(json!([summary, folder.to_string_lossy()]).to_string())
    })
}

#[pyfunction]
fn advantages(py: Python, rule: &str, replies: &str) -> PyResult<Vec<Vec<f32>>> {
    let all =
        py.detach(|| parse::<TokenCredit>(rule)?.advantages(&parse::<Vec<Credited>>(replies)?));
    all.map_err(|error| raised(py, &error))
}

#[pyfunction]
fn grade(py: Python, solution: &str, answer: &str) -> String {
    py.detach(|| json!(prm_data::grade(solution, answer)).to_string())
}

#[pyfunction]
fn split_steps(py: Python, text: &str, flags: Vec<String>) -> PyResult<Vec<String>> {
    let split =
        || Ok::<_, Error>(embed::read_options(&flags)?.splitter()?.unwrap_or_default().split(text));
    py.detach(split).map_err(|error| raised(py, &error))
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| prm_train::cli::run(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Scorer, advantages, grade, main, split_steps, train};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A GPU's threads do not survive a fork.
    #[pymodule_export]
    const HAS_GPU: bool = cfg!(any(feature = "cuda", feature = "wgpu"));
}
