//! Why a model could not be loaded, changed or saved.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a model could not be loaded, changed or saved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A file is damaged, incomplete or not what its name says.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A model asks for something that is not implemented.
    #[error("{}: `{setting}` is {value}, which is not implemented", path.display())]
    Unsupported {
        /// The file that holds the setting.
        path: PathBuf,
        /// The setting's name.
        setting: String,
        /// Its value, as JSON.
        value: String,
    },
    /// A setting that the caller gave cannot be used.
    #[error("{0}")]
    Setting(String),
    /// The model is a backbone alone.
    #[error("{0} has no reward head, so it cannot score steps")]
    NoHead(String),
}

impl ModelError {
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn unsupported(path: &Path, setting: &str, value: impl Display) -> Self {
        Self::Unsupported {
            path: path.to_owned(),
            setting: setting.to_owned(),
            value: value.to_string(),
        }
    }

    /// `Ok` if `holds`, and else a [`Setting`](Self::Setting) error that states the rule.
    pub(crate) fn require(holds: bool, rule: impl Display) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::Setting(rule.to_string())) }
    }
}
