//! Writes that a crash or a full disk leaves either done or not done.
//!
//! Work goes on under a partial name beside the target, and the next write clears whatever a crash
//! left there.

use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;

use super::{checksums, json_line};
use crate::Error;

const PARTIAL: &str = ".partial";

pub fn is_partial(name: &OsStr) -> bool {
    name.to_string_lossy().ends_with(PARTIAL)
}

/// Replaces the file at `path`. If that fails, the old one stays.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_through(path, |file| Ok(file.write_all(bytes)?))
}

/// Writes a JSON line for each row.
pub fn write_lines(path: &Path, rows: impl IntoIterator<Item: Serialize>) -> Result<(), Error> {
    write_through(path, |file| {
        rows.into_iter().try_for_each(|row| Ok(file.write_all(&json_line(&row)?)?))
    })
}

fn write_through(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
) -> Result<(), Error> {
    // A pipe or a device cannot be replaced.
    if path.exists() && !path.is_file() {
        return fill(&mut fs_err::File::create(path)?);
    }
    replace(path, |partial| {
        let mut file = BufWriter::new(fs_err::File::create(partial)?);
        fill(&mut file)?;
        file.flush()?;
        Ok(file.get_ref().sync_all()?)
    })
}

/// Has `fill` write the files of a folder, which gets checksums and replaces the one at `path`.
pub fn write_folder(
    path: &Path,
    fill: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    replace(path, |partial| {
        fs_err::create_dir_all(partial)?;
        fill(partial)?;
        checksums::write(partial)?;
        for entry in fs_err::read_dir(partial)? {
            // A folder in it has been written in the same way.
            if let Some(file) = Some(entry?.path()).filter(|path| path.is_file()) {
                fs_err::OpenOptions::new().write(true).open(file)?.sync_all()?;
            }
        }
        Ok(())
    })
}

/// For a cache, whose files several processes may write at once with the same bytes.
pub fn write_shared(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs_err::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().make_in(folder, |it| fs_err::File::create_new(it))?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
    // A link stays, and what it points to is replaced.
    let path = &path.canonicalize().unwrap_or(path.into());
    let name = path.file_name().unwrap_or_default().display();
    let partial = &path.with_file_name(format!(".{name}{PARTIAL}"));
    remove(partial)?;
    let replaced = make(partial).and_then(|()| match path.is_dir() {
        true => Ok(swap(partial, path)?),
        false => Ok(fs_err::rename(partial, path)?),
    });
    replaced.and(remove(partial).map_err(Error::from))
}

/// Exchanges two folders: in one step, unless the file system cannot.
fn swap(new: &Path, old: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    let aside = &new.with_extension(format!("old{PARTIAL}"));
    remove(aside)?;
    [(old, &**aside), (new, old), (aside, new)].iter().try_for_each(|(a, b)| fs_err::rename(a, b))
}

fn remove(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_that_is_being_replaced_is_always_there() {
        let (scratch, is_done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let folder = &scratch.path().join("model");
        let write = || write_folder(folder, |it| Ok(fs_err::write(it.join("a"), "")?)).unwrap();
        write();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..50).for_each(|_| write());
                is_done.store(true, Ordering::Relaxed);
            });
            while !is_done.load(Ordering::Relaxed) {
                assert!(folder.is_dir());
            }
        });
        assert_eq!(fs_err::read_dir(scratch.path()).unwrap().count(), 1);
    }
}
