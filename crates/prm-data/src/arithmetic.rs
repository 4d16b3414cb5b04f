//! The small formulas that credit, metrics and scoring share.

/// `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0), |(sum, count), it| (sum + it, count + 1u64));
    (count > 0).then(|| sum / count as f64)
}

/// From log odds to a probability.
pub fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}
