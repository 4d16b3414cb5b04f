//! From paths to rows: folders, compression, encodings and the three kinds of file.

mod json;
mod parquet;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use walkdir::WalkDir;

use crate::error::{Fault, counted};
use crate::row::Row;
use crate::{DataError, MAX_ROW_BYTES, Place, Tally};

type Bytes = Box<dyn Read + Send>;
type Text = BufReader<Bytes>;

/// The rows of one file.
trait Rows: Send {
    fn next_row(&mut self) -> Result<Option<Row>, Fault>;

    /// The line and the row number of the latest row, as far as each is of use.
    fn position(&self) -> (Option<u64>, Option<u64>);
}

/// The rows of each file under a path, in turn.
pub(crate) struct Source {
    waiting: std::vec::IntoIter<PathBuf>,
    path: PathBuf,
    rows: Option<Box<dyn Rows>>,
    began_file: bool,
    /// What the path `-` stands for, until it is opened.
    stream: Option<Bytes>,
}

impl Source {
    pub fn open(path: &Path, tally: &mut Tally) -> Result<Self, DataError> {
        let files = list(path, tally).map_err(|fault| fault.at(Place::whole(path)))?;
        let stream = (path == "-").then(|| Box::new(io::stdin()) as Bytes);
        Ok(Self {
            waiting: files.into_iter(),
            path: path.into(),
            rows: None,
            began_file: false,
            stream,
        })
    }

    pub fn next(&mut self) -> Option<Result<Row, Fault>> {
        self.began_file = false;
        loop {
            if let Some(row) = self.rows.as_mut().and_then(|rows| rows.next_row().transpose()) {
                return Some(row);
            }
            self.path = self.waiting.next()?;
            (self.rows, self.began_file) = (None, true);
            match open_rows(&self.path, self.stream.take()) {
                Ok(rows) => self.rows = Some(rows),
                Err(fault) => return Some(Err(fault)),
            }
        }
    }

    #[cfg(test)]
    pub fn replace_stdin(&mut self, stream: Bytes) {
        self.stream = Some(stream);
    }

    /// Whether the latest row was the first of its file.
    pub fn began_file(&self) -> bool {
        self.began_file
    }

    pub fn place(&self) -> Place {
        let (line, row) = self.rows.as_ref().map_or((None, None), |rows| rows.position());
        Place { path: self.path.clone(), line, row }
    }
}

/// The file itself, or a folder's data files in order of name.
fn list(path: &Path, tally: &mut Tally) -> Result<Vec<PathBuf>, Fault> {
    /// What the Hub and `datasets` put beside the data.
    const NOT_DATA: [&str; 5] =
        ["README.md", "LICENSE", "dataset_info.json", "dataset_infos.json", "state.json"];
    if path == "-" || !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().min_depth(1);
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for entry in entries.into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && !NOT_DATA.contains(&&*name)
    }) {
        let entry = entry.map_err(io::Error::from)?;
        match &*extension(entry.path()) {
            _ if entry.file_type().is_dir() => {}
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
        let names = files.iter().filter_map(|file| file.strip_prefix(path).ok()?.to_str());
        names.flat_map(|name| name.split(|c: char| !c.is_alphabetic())).any(|word| word == split)
    };
    if has_split("train") && has_split("test") {
        tally.remarks.insert(format!("read both train and test files in {}", path.display()));
    }
    if files.is_empty() {
        let remedy = "shards end in .jsonl, .json, .parquet, .csv or .tsv, and then .gz or .zst";
        return Err(Fault::file("the folder holds no data files", remedy));
    }
    Ok(files)
}

/// The extension in lower case, looking past that of the compression.
fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut parts = name.split('.').skip(1).filter(|part| !matches!(*part, "gz" | "zst" | "zstd"));
    parts.by_ref().last().unwrap_or_default().to_owned()
}

fn open_rows(path: &Path, stream: Option<Bytes>) -> Result<Box<dyn Rows>, Fault> {
    let seekable = stream.is_none() && path.is_file();
    let raw = match stream {
        Some(stream) => stream,
        None => Box::new(File::open(path)?),
    };
    let (magic, raw) = peek(raw)?;
    let (inner_magic, mut bytes) = match magic[..] {
        [0x1f, 0x8b, ..] => peek(Box::new(flate2::read::MultiGzDecoder::new(raw)))?,
        [0x28, 0xb5, 0x2f, 0xfd] => peek(Box::new(zstd::Decoder::new(raw)?))?,
        _ => (magic.clone(), raw),
    };
    match &inner_magic[..] {
        b"PAR1" if seekable && magic == inner_magic => {
            Ok(Box::new(parquet::ParquetRows::new(File::open(path)?)?))
        }
        b"PAR1" => {
            // Parquet is read from its end, so a stream has to land on disk first.
            let mut file = tempfile::tempfile()?;
            io::copy(&mut bytes, &mut file)?;
            file.rewind()?;
            Ok(Box::new(parquet::ParquetRows::new(file)?))
        }
        b"PK\x03\x04" | b"ARRO" | b"\xff\xff\xff\xff" => Err(Fault::file(
            "zip archives, spreadsheets and Arrow files are not read",
            "save the data as JSONL, Parquet or CSV",
        )),
        _ => text_rows(bytes, &extension(path)),
    }
}

/// The first four bytes, and a stream that still begins with them.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut magic = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(io::Cursor::new(magic).chain(bytes))))
}

fn text_rows(bytes: Bytes, extension: &str) -> Result<Box<dyn Rows>, Fault> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut text: Text = BufReader::with_capacity(1 << 16, Box::new(decoded));
    let mut line = 1;
    let first =
        skip_while(&mut text, &mut line, |byte| byte.is_ascii_whitespace() && byte != b'\t')?;
    if matches!(first, None | Some(b'{' | b'[')) || extension.contains("json") {
        Ok(Box::new(json::JsonRows::new(text, line)))
    } else {
        Ok(Box::new(table::TableRows::new(text, line)?))
    }
}

/// Skips bytes, counting lines, and gives the next byte without taking it.
fn skip_while(
    text: &mut Text,
    line: &mut u64,
    skip: impl Fn(u8) -> bool,
) -> io::Result<Option<u8>> {
    loop {
        match text.fill_buf()?.first().copied() {
            Some(byte) if skip(byte) => *line += u64::from(byte == b'\n'),
            next => return Ok(next),
        }
        text.consume(1);
    }
}

fn too_large() -> Fault {
    Fault::row(format!("the row is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20))
}

fn not_utf8() -> Fault {
    Fault::row("the text is not UTF-8").remedy("save the file as UTF-8")
}
