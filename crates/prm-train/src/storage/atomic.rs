//! Writes that a crash leaves either done or not done.
//!
//! Work goes on under a partial name beside the target. The run's lock makes one such name enough,
//! and the next write clears whatever a crash left there.

use std::ffi::OsStr;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::json_line;
use crate::Error;

const PARTIAL: &str = ".partial";

pub fn is_partial(name: &OsStr) -> bool {
    name == PARTIAL
}

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_through(cleared_partial(path)?, path, |file| Ok(file.write_all(bytes)?))
}

/// Writes a JSON line for each row. The partial name is the file's own, since other jobs may be
/// writing beside it.
pub fn write_lines(path: &Path, rows: impl IntoIterator<Item: Serialize>) -> Result<(), Error> {
    write_through(path.with_added_extension("partial"), path, |file| {
        rows.into_iter().try_for_each(|row| Ok(file.write_all(&json_line(&row)?)?))
    })
}

fn write_through(
    partial: PathBuf,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut file = BufWriter::new(fs_err::File::create(&partial)?);
    fill(&mut file)?;
    file.flush()?;
    file.get_ref().sync_all()?;
    Ok(fs_err::rename(partial, path)?)
}

/// Has `fill` write the files of a folder, which then replaces the one at `path`.
pub fn write_folder(
    path: &Path,
    fill: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let partial = cleared_partial(path)?;
    fs_err::create_dir_all(&partial)?;
    if let Err(error) = fill(&partial) {
        // On a full disk, this gives the space back.
        cleared_partial(path)?;
        return Err(error);
    }
    for entry in fs_err::read_dir(&partial)? {
        fs_err::OpenOptions::new().write(true).open(entry?.path())?.sync_all()?;
    }
    if path.exists() {
        fs_err::remove_dir_all(path)?;
    }
    Ok(fs_err::rename(partial, path)?)
}

fn cleared_partial(path: &Path) -> Result<PathBuf, Error> {
    let partial = path.with_file_name(PARTIAL);
    if partial.is_dir() {
        fs_err::remove_dir_all(&partial)?;
    } else if partial.exists() {
        fs_err::remove_file(&partial)?;
    }
    Ok(partial)
}
