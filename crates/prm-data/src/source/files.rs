//! The files that a path stands for.

use std::io;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

use crate::Tally;
use crate::error::{Fault, counted};

/// The matcher for a path with wildcards, in which only `**` crosses folders.
pub fn glob(pattern: &str) -> Option<GlobMatcher> {
    let glob = pattern
        .contains(['*', '?', '[', '{'])
        .then(|| GlobBuilder::new(pattern).literal_separator(true).build());
    Some(glob?.ok()?.compile_matcher())
}

/// The file itself, or the data files in a folder or under a glob, in order of name.
pub fn list(path: &Path, tally: &mut Tally) -> Result<Vec<PathBuf>, Fault> {
    /// What the Hub and `datasets` put beside the data.
    const NOT_DATA: [&str; 5] =
        ["README.md", "LICENSE", "dataset_info.json", "dataset_infos.json", "state.json"];
    let root = path.ancestors().find(|it| it.exists()).unwrap_or(Path::new(""));
    let pattern = path.strip_prefix(root).ok().and_then(|rest| glob(rest.to_str()?));
    if path == "-" || (pattern.is_none() && !path.metadata()?.is_dir()) {
        return Ok(vec![path.into()]);
    }
    let root = if root == "" { Path::new(".") } else { root };
    let is_matched = |file: &Path| {
        let mut inner = file.ancestors().filter_map(|it| it.strip_prefix(root).ok());
        pattern.as_ref().is_none_or(|pattern| inner.any(|it| it != "" && pattern.is_match(it)))
    };
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().min_depth(1);
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for entry in entries.into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && !NOT_DATA.contains(&&*name)
    }) {
        let entry = entry.map_err(io::Error::from)?;
        match &*extension(entry.path()) {
            _ if entry.file_type().is_dir() || !is_matched(entry.path()) => {}
            "jsonl" | "ndjson" | "json" | "parquet" | "csv" | "tsv" => {
                files.push(entry.into_path())
            }
            _ => others.push(entry.into_path()),
        }
    }
    if let Some(first) = others.first() {
        let count = counted(others.len(), "file");
        tally
            .remarks
            .insert(format!("ignored {count} of other kinds, such as {}", first.display()));
    }
    let has_split = |split: &str| {
        let names = files.iter().filter_map(|file| file.strip_prefix(root).ok()?.to_str());
        names.flat_map(|name| name.split(|c: char| !c.is_alphabetic())).any(|word| word == split)
    };
    if has_split("train") && has_split("test") {
        tally.remarks.insert(format!("read both train and test files in {}", path.display()));
    }
    if files.is_empty() {
        let remedy = "shards end in .jsonl, .json, .parquet, .csv or .tsv, and then .gz or .zst";
        return Err(Fault::file(
            if pattern.is_some() {
                "no data file matches"
            } else {
                "the folder holds no data files"
            },
            remedy,
        ));
    }
    Ok(files)
}

/// The extension in lower case, looking past that of the compression.
pub fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut parts = name.split('.').skip(1).filter(|part| !matches!(*part, "gz" | "zst" | "zstd"));
    parts.by_ref().last().unwrap_or_default().to_owned()
}
