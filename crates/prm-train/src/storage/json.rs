//! Stored JSON: its lines, its versions, its hashes, and where two values differ.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use crate::Error;

pub fn json_line(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut line = serde_json::to_vec(value).map_err(std::io::Error::from)?;
    line.push(b'\n');
    Ok(line)
}

/// Reads a JSON file, unless its `format_version` is above `newest`.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<T, Error> {
    let damaged = |cause| Error::run(path, cause);
    let json: Value = serde_json::from_slice(&fs_err::read(path)?).map_err(damaged)?;
    check_version(path, &json, newest)?;
    serde_json::from_value(json).map_err(damaged)
}

pub fn check_version(path: &Path, json: &Value, newest: u32) -> Result<(), Error> {
    let is_newer = json["format_version"].as_u64() > Some(newest.into());
    if is_newer { Err(Error::Newer(path.to_owned())) } else { Ok(()) }
}

/// A hash of a value's JSON.
pub fn fingerprint(value: &impl Serialize) -> String {
    let mut hash = Xxh3::new();
    // A hash takes any bytes, and our records always have a JSON form.
    _ = serde_json::to_writer(&mut hash, value);
    format!("{:032x}", hash.digest128())
}

/// The first place where two trees differ, as `path is A, and was B`.
pub fn difference(now: &Value, earlier: &Value, path: &str) -> Option<String> {
    match (now, earlier) {
        _ if now == earlier => None,
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().find_map(|(key, value)| difference(value, &b[key], &format!("{path}.{key}")))
        }
        _ => Some(format!("{} is {now}, and was {earlier}", path.trim_start_matches('.'))),
    }
}
