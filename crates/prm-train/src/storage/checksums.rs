//! `checksums.json`: a hash of each file of tensors in a folder. Damage to the JSON files beside them
//! shows when they are parsed, and people may edit those.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::{json_line, read_versioned};
use crate::Error;

const FILE: &str = "checksums.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Checksums {
    format_version: u32,
    xxh3_128: BTreeMap<String, String>,
}

pub(super) fn write(folder: &Path) -> Result<(), Error> {
    let mut checksums = Checksums { format_version: VERSION, xxh3_128: BTreeMap::new() };
    for entry in fs_err::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".safetensors") {
            checksums.xxh3_128.insert(name.clone(), hash(&folder.join(name))?);
        }
    }
    Ok(fs_err::write(folder.join(FILE), json_line(&checksums)?)?)
}

/// Fails if a file has changed. A folder with no checksums passes, and so does a missing file,
/// which whatever needs it will name.
pub fn verify(folder: &Path) -> Result<(), Error> {
    if !folder.join(FILE).exists() {
        return Ok(());
    }
    for (name, expected) in read_versioned::<Checksums>(&folder.join(FILE), VERSION)?.xxh3_128 {
        let path = folder.join(name);
        if path.is_file() && hash(&path)? != expected {
            let cause = format!(
                "is damaged: its checksum has changed since it was written\n  restore it; if you replaced it on purpose, delete {FILE}"
            );
            return Err(Error::run(&path, cause));
        }
    }
    Ok(())
}

fn hash(path: &Path) -> Result<String, Error> {
    let mut hash = Xxh3::new();
    let mut file = std::io::BufReader::with_capacity(1 << 20, fs_err::File::open(path)?);
    std::io::copy(&mut file, &mut hash)?;
    Ok(format!("{:032x}", hash.digest128()))
}
