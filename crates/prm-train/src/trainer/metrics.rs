//! The log of updates.

use std::io::Write;
use std::path::Path;

use crate::storage::json_line;
use crate::{Error, UpdateRecord};

/// `metrics.jsonl`, open for appending.
pub struct MetricsLog(fs_err::File);

impl MetricsLog {
    /// Keeps the first `bytes`: the lines up to the checkpoint that the run goes on from.
    pub fn open(path: &Path, bytes: u64) -> Result<Self, Error> {
        let file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
        file.set_len(bytes.min(file.metadata()?.len()))?;
        Ok(Self(file))
    }

    pub fn append(&mut self, record: &UpdateRecord) -> Result<(), Error> {
        Ok(self.0.write_all(&json_line(record)?)?)
    }

    /// Puts the lines safely on disk, and gives their size.
    pub fn sync(&self) -> Result<u64, Error> {
        self.0.sync_data()?;
        Ok(self.0.metadata()?.len())
    }
}
