//! A frozen decoder's step vectors on disk.
//!
//! Each sequence is one file, named for a hash of the decoder and of its tokens. So runs share
//! whatever they have in common, whichever split, seed or objective they use, and may go on at once.

use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use prm_core::internal::{Forest, RewardModel};
use prm_core::{FusedOps, Readout, Sequence, from_values, to_values};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use crate::Error;

/// Changes whenever the same decoder would store other bytes.
const FOLDER: &str = "vectors-1";

#[derive(Clone, Debug)]
pub struct VectorCache {
    folder: PathBuf,
    width: usize,
}

impl VectorCache {
    /// The cache for this model's decoder, under `PRM_CACHE` or else the user's cache folder.
    pub fn of<B: FusedOps>(model: &RewardModel<B>) -> Result<Self, Error> {
        let root = std::env::var_os("PRM_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("prm")));
        let root = root
            .ok_or_else(|| Error::Unusable("there is no cache folder\n  set PRM_CACHE".into()))?;
        let folder = root.join(FOLDER).join(format!("{:032x}", model.decoder_fingerprint()));
        Ok(Self { folder, width: model.width() })
    }

    pub fn holds(&self, sequence: &Sequence) -> bool {
        // The size tells a file that a power cut left empty.
        let bytes = sequence.reads().len() * self.width * size_of::<f32>();
        self.path(sequence).metadata().is_ok_and(|file| file.len() == bytes as u64)
    }

    /// Computes and stores the vectors of those sequences that have none yet.
    pub fn fill<B: FusedOps>(
        &self,
        model: &RewardModel<B>,
        sequences: &[&Sequence],
    ) -> Result<(), Error> {
        let missing = sequences
            .iter()
            .copied()
            .filter(|sequence| !self.holds(sequence))
            .unique()
            .collect_vec();
        if missing.is_empty() {
            return Ok(());
        }
        let vectors = to_values(model.vectors(&Forest::new(&missing)));
        let mut rest = vectors.as_slice();
        for sequence in missing {
            let own = rest.split_off(..sequence.reads().len() * self.width).unwrap_or_default();
            store(&self.path(sequence), bytemuck::cast_slice(own))?;
        }
        Ok(())
    }

    fn path(&self, sequence: &Sequence) -> PathBuf {
        let mut hash = Xxh3::new();
        hash.update(&sequence.ids().len().to_le_bytes());
        hash.update(bytemuck::cast_slice(sequence.ids()));
        hash.update(bytemuck::cast_slice(sequence.reads()));
        let name = format!("{:032x}", hash.digest128());
        self.folder.join(&name[..2]).join(&name[2..])
    }
}

/// Runs the model, through the cache if there is one.
pub fn read<B: FusedOps>(
    model: &RewardModel<B>,
    cache: Option<&VectorCache>,
    sequences: &[&Sequence],
) -> Result<Readout<B>, Error> {
    let Some(cache) = cache else {
        return Ok(model.read(sequences));
    };
    cache.fill(model, sequences)?;
    let mut values: Vec<f32> = Vec::new();
    for sequence in sequences {
        values
            .extend(bytemuck::pod_collect_to_vec::<u8, f32>(&fs_err::read(cache.path(sequence))?));
    }
    let shape = [values.len() / cache.width, cache.width];
    Ok(model.read_vectors(from_values(values, shape, &model.device()), sequences))
}

fn store(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(path);
    fs_err::create_dir_all(folder)?;
    let written = NamedTempFile::new_in(folder).and_then(|mut file| {
        file.write_all(bytes)?;
        Ok(file.persist(path)?)
    });
    written.map(drop).map_err(|cause| Error::run(path, cause))
}
