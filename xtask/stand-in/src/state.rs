//! The settings, and all that the stand-in remembers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{LazyLock, Mutex, MutexGuard};

use memmap2::MmapMut;
use serde_json::json;

/// What a C function returns. 0 is success in all three libraries.
pub type Status = i32;

/// How far the fence around a product has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fence {
    #[default]
    Open,
    Recorded,
    Waited,
    Multiplied,
    Signalled,
}

#[derive(Default)]
pub struct State {
    /// The device's memory, by address.
    pub allocations: BTreeMap<usize, MmapMut>,
    pub pinned: BTreeMap<usize, MmapMut>,
    pub peak_bytes: usize,
    pub peak_pinned_bytes: usize,
    pub launches: usize,
    pub products: usize,
    pub uploads: usize,
    pub collectives: usize,
    pub compiled: usize,
    pub compile_seconds: f64,
    pub fence: Fence,
}

pub fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap()
}

pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(format!("STAND_IN_{name}")).ok()?.parse().ok()
}

pub fn has_values() -> bool {
    setting::<String>("VALUES").is_some_and(|it| !it.is_empty())
}

pub fn write(name: &str, bytes: &[u8]) {
    if let Some(folder) = setting::<PathBuf>("FOLDER") {
        std::fs::write(folder.join(name), bytes).unwrap();
    }
}

impl State {
    /// Whether so many bytes from `address` lie within one allocation.
    pub fn holds(&self, address: usize, bytes: usize) -> bool {
        let before = self.allocations.range(..=address).next_back();
        before.is_some_and(|(start, memory)| address + bytes <= start + memory.len())
    }

    pub fn save(&self) {
        let counts = json!({
            "peak_bytes": self.peak_bytes,
            "peak_pinned_bytes": self.peak_pinned_bytes,
            "launches": self.launches,
            "products": self.products,
            "uploads": self.uploads,
            "collectives": self.collectives,
            "compiled": self.compiled,
            "compile_seconds": self.compile_seconds,
        });
        write("counts.json", counts.to_string().as_bytes());
    }
}
