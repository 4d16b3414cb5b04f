//! Parquet rows.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::errors::ParquetError;
use parquet::file::reader::SerializedFileReader;
use parquet::record::reader::RowIter;
use parquet::record::{self, Field};
use serde_json::Value;

use super::{Rows, too_large};
use crate::MAX_ROW_BYTES;
use crate::error::Fault;
use crate::row::Row;

pub(super) struct ParquetRows {
    rows: RowIter<'static>,
    number: u64,
}

impl ParquetRows {
    pub fn new(file: File) -> Result<Self, Fault> {
        let reader = guarded(|| SerializedFileReader::new(file))?;
        Ok(Self { rows: RowIter::from_file_into(Box::new(reader)), number: 0 })
    }
}

impl Rows for ParquetRows {
    fn next_row(&mut self) -> Result<Option<Row>, Fault> {
        self.number += 1;
        let Some(row) = guarded(|| self.rows.next().transpose())? else { return Ok(None) };
        let mut bytes = 0;
        let row = object(row, &mut bytes);
        if bytes > MAX_ROW_BYTES {
            return Err(too_large());
        }
        Row::from_json(row).map(Some)
    }

    fn position(&self) -> (Option<u64>, Option<u64>) {
        (None, Some(self.number))
    }
}

/// The library's row reader panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, Fault> {
    const REMEDY: &str = "copy the file again, or write it with snappy, gzip, lz4 or zstd";
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(result) => result.map_err(|error| Fault::file(error.to_string(), REMEDY)),
        Err(_) => Err(Fault::file("the Parquet file is damaged", REMEDY)),
    }
}

fn object(row: record::Row, bytes: &mut usize) -> Value {
    row.into_columns().into_iter().map(|(name, field)| (name, value(field, bytes))).collect()
}

fn value(field: Field, bytes: &mut usize) -> Value {
    let value = match field {
        Field::Str(text) => text.into(),
        // Some writers do not mark their strings, which the library would turn into Base64.
        Field::Bytes(raw) => raw.as_utf8().ok().into(),
        Field::Group(row) => object(row, bytes),
        Field::ListInternal(list) => {
            list.elements().iter().map(|item| value(item.clone(), bytes)).collect()
        }
        other => other.to_json_value(),
    };
    *bytes += value.as_str().map_or(1, str::len);
    value
}
