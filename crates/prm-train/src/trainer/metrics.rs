//! The log of updates: `metrics.jsonl`, and the same for TensorBoard.

use std::io::{self, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use tfrecord::{EventWriter, EventWriterConfig};

use crate::eval::Figures;
use crate::storage::{METRICS, json_line};
use crate::{Error, UpdateRecord};

pub struct MetricsLog {
    lines: fs_err::File,
    events: EventWriter<fs_err::File>,
}

impl MetricsLog {
    /// Keeps the first `bytes`: the lines up to the checkpoint that the run goes on from.
    pub fn open(folder: &Path, bytes: u64) -> Result<Self, Error> {
        let (path, board) = (folder.join(METRICS), folder.join("tensorboard"));
        let lines = fs_err::OpenOptions::new().create(true).append(true).open(&path)?;
        lines.set_len(bytes.min(lines.metadata()?.len()))?;

        // The events are written again from those lines, so that a resume shows no update twice.
        _ = fs_err::remove_dir_all(&board);
        fs_err::create_dir_all(&board)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let file = fs_err::File::create(board.join(format!("events.out.tfevents.{now}.prm")))?;
        let events = EventWriter::from_writer(file, EventWriterConfig::default());
        let mut log = Self { lines, events: events.map_err(io::Error::other)? };
        let kept = fs_err::read(path)?;
        let records = serde_json::Deserializer::from_slice(&kept).into_iter();
        records.flatten().try_for_each(|record| log.plot_update(&record)).map(|()| log)
    }

    pub fn append(&mut self, record: &UpdateRecord) -> Result<(), Error> {
        self.lines.write_all(&json_line(record)?)?;
        self.plot_update(record)
    }

    fn plot_update(&mut self, record: &UpdateRecord) -> Result<(), Error> {
        let own = [
            ("loss", record.loss.into()),
            ("learning_rate", record.rate),
            ("gradient_norm", record.gradient_norm.into()),
            ("tokens_per_second", record.tokens as f64 / record.seconds),
        ];
        let own: Figures =
            own.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let groups = [
            ("train", Some(&own)),
            ("samples", record.samples.as_ref()),
            ("validation", record.validation.as_ref()),
        ];
        for (group, figures) in groups {
            for (name, value) in figures.into_iter().flatten() {
                let Some(value) = value.as_f64() else { continue };
                let written = self.events.write_scalar(
                    format!("{group}/{name}"),
                    record.update as i64,
                    value as f32,
                );
                written.map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    /// Puts the lines safely on disk, and gives their size.
    pub fn sync(&self) -> Result<u64, Error> {
        self.lines.sync_data()?;
        Ok(self.lines.metadata()?.len())
    }
}
