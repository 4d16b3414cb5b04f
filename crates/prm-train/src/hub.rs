//! Finding models and data sets, on this machine or on the Hugging Face Hub.
//!
//! The client follows `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT` and `HF_TOKEN`, and shares its
//! cache with the Python libraries.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoType};
use prm_core::internal::{Location, ModelFiles};
use serde_json::{Map, Value};

use crate::Error;
use crate::storage::{MODEL, model_folder};

/// All that a policy behind a server needs here.
const TOKENIZER_FILES: [&str; 4] =
    ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];
const MODEL_FILES: [&str; 6] = [
    "generation_config.json",
    "prm.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "adapter_model.safetensors",
    "head.safetensors",
];
const SILENCE: Duration = Duration::from_secs(60);

/// Finds the model in a folder, in a run's folder, or under a Hub id (`OWNER/NAME[@REVISION]`).
pub fn locate_model(name: &str) -> Result<ModelFiles, Error> {
    let base = |name: &str, revision: Option<&str>| location(name, revision, &MODEL_FILES);
    ModelFiles::open(named_location(name, &MODEL_FILES)?, base)
}

/// A model's own folder, without any base that it names.
pub(crate) fn locate_folder(name: &str) -> Result<PathBuf, Error> {
    Ok(named_location(name, &MODEL_FILES)?.folder)
}

/// Downloads no weights.
pub(crate) fn locate_tokenizer(name: &str) -> Result<PathBuf, Error> {
    Ok(named_location(name, &[])?.folder)
}

/// What a model's `prm.json` says of its training.
pub(crate) fn locate_metadata(name: &str) -> Result<Map<String, Value>, Error> {
    // An unfinished run, or a folder that is not there, is pointed out when the model is loaded.
    let folder = match [Path::new(name).join(MODEL), name.into()].into_iter().find(|it| it.is_dir())
    {
        None if hub_id(split_revision(name).0).is_some() => locate_folder(name)?,
        folder => folder.unwrap_or(name.into()),
    };
    Ok(ModelFiles::metadata_in(&folder)?)
}

/// Gives a local path as it is, and downloads `hf://datasets/OWNER/NAME[@REVISION][/PATH]`.
pub fn locate_data(path: &Path) -> Result<PathBuf, Error> {
    let Some(url) = path.to_str().filter(|path| is_hub_url(path)) else {
        return Ok(path.to_owned());
    };
    let fault = |cause: &str| Error::Hub { name: url.to_owned(), cause: cause.to_owned() };
    let mut parts = url.strip_prefix("hf://datasets/").unwrap_or_default().splitn(3, '/');
    let (Some(owner), Some(name)) = (parts.next(), parts.next()) else {
        return Err(fault("expected hf://datasets/OWNER/NAME[/PATH]"));
    };
    let (name, revision) = split_revision(name);
    let inner = parts.next().unwrap_or_default().trim_matches('/');
    let literal = globset::escape(inner);
    let patterns =
        if inner.is_empty() { vec!["*".into()] } else { vec![format!("{literal}/*"), literal] };

    let found =
        download(url, revision, patterns, |client| client.dataset(owner, name))?.join(inner);
    if found.exists() { Ok(found) } else { Err(fault("the data set has no such file or folder")) }
}

pub(crate) fn is_hub_url(path: &str) -> bool {
    path.starts_with("hf://")
}

fn split_revision(name: &str) -> (&str, Option<&str>) {
    name.split_once('@').map_or((name, None), |(name, revision)| (name, Some(revision)))
}

/// The two parts of `OWNER/NAME`.
fn hub_id(name: &str) -> Option<(&str, &str)> {
    let is_name = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains('/');
    name.split_once('/').filter(|&(owner, name)| is_name(owner) && is_name(name))
}

fn named_location(name: &str, files: &[&str]) -> Result<Location, Error> {
    let (id, revision) = if Path::new(name).exists() { (name, None) } else { split_revision(name) };
    location(id, revision, files)
}

/// A folder with the tokenizer, and with those of `files` that the model has.
fn location(name: &str, revision: Option<&str>, files: &[&str]) -> Result<Location, Error> {
    let path = Path::new(name);
    if path.is_dir() {
        return Ok(Location::local(&model_folder(path)?)?);
    }
    let Some((owner, model)) = hub_id(name) else {
        let cause = "no such folder, and not a Hub id of the form OWNER/NAME".into();
        return Err(Error::Hub { name: name.into(), cause });
    };
    let fetch = |files: &[&str]| {
        let patterns = TOKENIZER_FILES.iter().chain(files).map(ToString::to_string).collect();
        download(name, revision, patterns, |client| client.model(owner, model))
    };
    let folder = fetch(files)?;
    // Many models have both kinds of weights, and one is enough.
    let has = |file| folder.join(file).exists();
    if !files.is_empty()
        && !["model.safetensors", "model.safetensors.index.json", "prm.json"].into_iter().any(has)
    {
        fetch(&["pytorch_model*.bin", "pytorch_model.bin.index.json"])?;
    }
    // A snapshot's folder is named for its commit.
    let revision = folder.file_name().map(|commit| commit.to_string_lossy().into_owned());
    Ok(Location { folder, name: name.into(), revision })
}

/// The folder of a snapshot with the files that match. The cache serves when the Hub cannot.
fn download<T: RepoType>(
    name: &str,
    revision: Option<&str>,
    patterns: Vec<String>,
    repository: impl FnOnce(&HFClientSync) -> HFRepositorySync<T>,
) -> Result<PathBuf, Error> {
    let offline = std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
    let attempt = || {
        let http = reqwest::Client::builder()
            .connect_timeout(SILENCE / 6)
            .read_timeout(SILENCE)
            .build()?;
        let repository =
            repository(&HFClient::builder().client(http).retry_max_attempts(2).build_sync()?);
        let snapshot = |from_cache: bool| {
            (repository.snapshot_download())
                .maybe_revision(revision.map(String::from))
                .allow_patterns(patterns.clone())
                .local_files_only(from_cache)
                .progress(Announce(name.to_owned(), Once::new()))
                .send()
        };
        match snapshot(offline) {
            Err(error @ HFError::Request { .. }) => snapshot(true)
                .inspect(|_| {
                    tracing::warn!(
                        "{name}: the Hub cannot be reached, so the files in the cache are used"
                    );
                })
                .map_err(|_| error),
            result => result,
        }
    };
    attempt().map_err(|error: HFError| {
        let advice = match error {
            HFError::Request { .. } => "check the network and HF_ENDPOINT, or give a local path",
            HFError::LocalEntryNotFound { .. } => "unset HF_HUB_OFFLINE to download it",
            _ => "check the name, and set HF_TOKEN if it is private or gated",
        };
        Error::Hub {
            name: name.into(),
            cause: format!(
                "not on this machine, and not to be had from the Hub: {error}\n  {advice}"
            ),
        }
    })
}

/// Says once that a download has begun. The first event has the total; each file then has its own.
struct Announce(String, Once);

impl ProgressHandler for Announce {
    fn on_progress(&self, event: &ProgressEvent) {
        if let ProgressEvent::Download(DownloadEvent::Start { total_bytes: bytes @ 1.., .. }) =
            event
        {
            self.1.call_once(|| {
                tracing::info!("downloading {} ({:.1} MB)", self.0, *bytes as f64 / 1e6)
            });
        }
    }
}
