//! One thing that a device needs of the machine.

/// A driver, a library or an adapter, as it was found.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Requirement {
    /// What it is.
    pub name: &'static str,
    /// Whether it is there and will do.
    pub is_met: bool,
    /// Its version or place. If it is not met, what is wrong and how to mend that.
    pub detail: String,
    /// Whether one device works without it.
    pub is_optional: bool,
}

impl Requirement {
    #[cfg(feature = "gpu")]
    pub(super) fn new(name: &'static str, found: Result<String, String>) -> Self {
        let (is_met, detail) = (found.is_ok(), found.unwrap_or_else(|cause| cause));
        Self { name, is_met, detail, is_optional: false }
    }

    pub(super) fn obstacle(self) -> Option<String> {
        (!self.is_met && !self.is_optional).then_some(self.detail)
    }
}
