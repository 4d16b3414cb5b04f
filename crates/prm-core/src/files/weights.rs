//! Weight files, single or sharded: safetensors, or PyTorch's, whose pickle is read and never run.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anamnesis::{ParsedPth, PthDtype};
use burn::prelude::TensorData;
use burn::tensor::DType;
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors, View};
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::read_json;
use crate::ModelError;
use crate::nn::StoredTensors;

pub const BACKBONE_WEIGHTS: &str = "model.safetensors";
const PICKLED_WEIGHTS: &str = "pytorch_model.bin";
const FLOATS: [(Dtype, DType); 3] =
    [(Dtype::F32, DType::F32), (Dtype::F16, DType::F16), (Dtype::BF16, DType::BF16)];

enum Place {
    Bytes(Arc<fs_err::File>, Range<usize>),
    /// The tensor's index in the file.
    Pickled(Arc<ParsedPth>, usize),
}

struct Entry {
    /// `None` for a type that no model here computes with.
    dtype: Option<DType>,
    shape: Vec<usize>,
    place: Place,
}

/// The tensors of one or more files, by name. Each is read when it is asked for, so a model
/// streams to its device a tensor at a time.
pub struct Weights {
    pub path: PathBuf,
    entries: BTreeMap<String, Entry>,
}

impl Weights {
    pub fn of_backbone(folder: &Path) -> Result<Self, ModelError> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        for single in [BACKBONE_WEIGHTS, PICKLED_WEIGHTS].map(|name| folder.join(name)) {
            let index = single.with_added_extension("index.json");
            if single.exists() {
                return Self::open(&single);
            } else if index.exists() {
                let names = read_json::<Index>(&index)?.weight_map.into_values();
                return Self::of_files(
                    folder,
                    names.map(|it| folder.join(it)).collect::<BTreeSet<_>>(),
                );
            }
        }
        let cause =
            format!("has neither {BACKBONE_WEIGHTS} nor {PICKLED_WEIGHTS}, whole or in shards");
        Err(ModelError::file(folder, cause))
    }

    pub fn open(path: &Path) -> Result<Self, ModelError> {
        Self::of_files(path, [path.to_owned()])
    }

    fn of_files(path: &Path, files: impl IntoIterator<Item = PathBuf>) -> Result<Self, ModelError> {
        let mut entries = BTreeMap::new();
        for file in files {
            let is_pickle = file.extension().is_some_and(|extension| extension == "bin");
            entries.extend(if is_pickle { pickled(&file)? } else { listed(&file)? });
        }
        // Of a model that also sees images, or drafts tokens ahead, only the text decoder is used.
        entries.retain(|name: &String, _| {
            !name.split('.').take(2).any(|it| it == "visual" || it == "mtp")
        });
        let renamed =
            entries.into_iter().map(|(name, it)| (name.replacen("language_model.", "", 1), it));
        Ok(Self { path: path.to_owned(), entries: renamed.collect() })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.entries.get(name)?.shape)
    }

    /// Whether both tensors are there, with other bytes.
    pub fn differ(&self, one: &str, other: &str) -> Result<bool, ModelError> {
        match (self.entries.get(one), self.entries.get(other)) {
            (Some(one), Some(other)) => Ok(self.bytes(one)? != self.bytes(other)?),
            _ => Ok(false),
        }
    }

    /// Whether every layer's matrices are. Those that an adapter was merged into are not.
    pub fn is_bf16(&self) -> bool {
        let mut matrices = self
            .entries
            .iter()
            .filter(|(name, it)| name.contains("layers.") && it.shape.len() == 2);
        matrices.all(|(_, entry)| entry.dtype == Some(DType::BF16))
    }

    /// A hash of the tensors, however they are sharded. Given `layers`, it leaves later layers and
    /// the language-model head unread.
    pub fn fingerprint(&self, layers: Option<usize>) -> Result<String, ModelError> {
        let is_unused = |name: &str, layers: usize| {
            let index = name.split('.').skip_while(|&part| part != "layers").nth(1);
            let is_later = |index: &str| index.parse().is_ok_and(|index: usize| index >= layers);
            name.starts_with("lm_head.") || index.is_some_and(is_later)
        };
        let is_used = |name: &str| layers.is_none_or(|layers| !is_unused(name, layers));
        let mut hash = Xxh3::new();
        for (_, entry) in self.entries.iter().filter(|(name, _)| is_used(name)) {
            hash.update(&self.bytes(entry)?);
        }
        Ok(format!("{:032x}", hash.digest128()))
    }

    fn bytes<'a>(&self, entry: &'a Entry) -> Result<Cow<'a, [u8]>, ModelError> {
        match &entry.place {
            Place::Bytes(file, range) => {
                let (mut file, mut bytes) = (&**file, vec![0; range.len()]);
                file.seek(SeekFrom::Start(range.start as u64))?;
                file.read_exact(&mut bytes)?;
                Ok(bytes.into())
            }
            Place::Pickled(file, index) => {
                let mut all = file.tensors().map_err(|cause| damaged(&self.path, cause))?;
                Ok(all.swap_remove(*index).data)
            }
        }
    }
}

impl StoredTensors for Weights {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<TensorData, ModelError> {
        let fault =
            |cause: String| ModelError::file(&self.path, format!("the tensor `{name}` {cause}"));
        let entry = self.entries.get(name).ok_or_else(|| fault("is missing".into()))?;
        if entry.shape != shape {
            return Err(fault(format!(
                "has the shape {:?} where {shape:?} is needed",
                entry.shape
            )));
        }
        let dtype = entry.dtype.ok_or_else(|| fault("is not F32, F16 or BF16".into()))?;
        Ok(TensorData::from_bytes_vec(self.bytes(entry)?.into_owned(), shape.to_vec(), dtype))
    }
}

fn damaged(path: &Path, cause: impl Display) -> ModelError {
    ModelError::file(path, format!("is cut short or damaged ({cause})"))
}

fn listed(path: &Path) -> Result<Vec<(String, Entry)>, ModelError> {
    let file = Arc::new(fs_err::File::open(path)?);
    // SAFETY: only the header is read through the map, and at once. The parser wants the whole file
    // in order to check its length.
    #[allow(unsafe_code)]
    let map = unsafe { Mmap::map(file.file())? };
    let (header, metadata) = SafeTensors::read_metadata(&map).map_err(|it| damaged(path, it))?;
    let start = size_of::<u64>() + header;
    let entries = metadata.tensors().into_iter().map(|(name, info)| {
        let dtype = FLOATS.iter().find(|(stored, _)| *stored == info.dtype).map(|it| it.1);
        let bytes = start + info.data_offsets.0..start + info.data_offsets.1;
        (name, Entry { dtype, shape: info.shape.clone(), place: Place::Bytes(file.clone(), bytes) })
    });
    Ok(entries.collect())
}

fn pickled(path: &Path) -> Result<Vec<(String, Entry)>, ModelError> {
    let refused =
        |cause| ModelError::file(path, format!("is not a file of plain tensors ({cause})"));
    let file = Arc::new(anamnesis::parse_pth(path).map_err(refused)?);
    let entries =
        file.tensors().map_err(refused)?.into_iter().enumerate().map(|(index, tensor)| {
            let dtype = match tensor.dtype {
                PthDtype::F32 => Some(DType::F32),
                PthDtype::F16 => Some(DType::F16),
                PthDtype::BF16 => Some(DType::BF16),
                _ => None,
            };
            (
                tensor.name,
                Entry { dtype, shape: tensor.shape, place: Place::Pickled(file.clone(), index) },
            )
        });
    Ok(entries.collect())
}

struct Stored(TensorData);

impl View for Stored {
    fn dtype(&self) -> Dtype {
        FLOATS
            .iter()
            .find(|(_, dtype)| *dtype == self.0.dtype)
            .map_or(Dtype::F32, |&(stored, _)| stored)
    }

    fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.0.as_bytes().into()
    }

    fn data_len(&self) -> usize {
        self.0.as_bytes().len()
    }
}

pub fn write_safetensors(
    path: &Path,
    tensors: impl IntoIterator<Item = (String, TensorData)>,
) -> Result<(), ModelError> {
    // transformers looks for this mark.
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    let tensors = tensors.into_iter().map(|(name, data)| (name, Stored(data)));
    safetensors::serialize_to_file(tensors, Some(metadata), path)
        .map_err(|cause| ModelError::file(path, cause))
}

/// A safetensors file of flat `f32` tensors.
pub struct TensorFile(Weights);

impl TensorFile {
    /// Writes such a file.
    pub fn write(
        path: &Path,
        tensors: impl IntoIterator<Item = (String, Vec<f32>)>,
    ) -> Result<(), ModelError> {
        let data = |values: Vec<f32>| {
            let shape = [values.len()];
            TensorData::new(values, shape)
        };
        write_safetensors(path, tensors.into_iter().map(|(name, values)| (name, data(values))))
    }

    /// Reads its header.
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        Weights::open(path).map(Self)
    }

    /// Each tensor's name and length.
    pub fn lengths(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.entries.iter().map(|(name, entry)| (name.as_str(), entry.shape.iter().product()))
    }

    /// Reads one of those.
    pub fn read(&self, name: &str, len: usize) -> Result<Vec<f32>, ModelError> {
        let data = self.0.tensor(name, &[len])?.convert_dtype(DType::F32);
        Ok(bytemuck::pod_collect_to_vec(data.as_bytes()))
    }
}
