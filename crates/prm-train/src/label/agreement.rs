//! Keeping only the step labels that a judge agrees with.

use itertools::Itertools;
use prm_data::Gain;

use crate::{Error, Observer, Scorer};

/// Takes off each other label. A soft label says good if it is above 0.
pub fn keep_agreed(
    records: &mut [Gain],
    judge: &Scorer,
    observer: &mut dyn Observer,
) -> Result<(), Error> {
    let solutions = records.iter().map(|it| it.solution.clone()).collect_vec();
    let scores =
        observer.during("judging", 0..solutions.len(), |it| judge.score(&solutions, it))?;
    let (mut labelled, mut kept) = (0, 0);
    for (record, scores) in records.iter_mut().zip(scores) {
        let scores = scores.map(|it| it.step_scores).unwrap_or_default();
        for (step, label) in record.solution.labels.iter_mut().flatten().enumerate() {
            let accepts = scores.get(step).map(|&score| score > judge.threshold().value);
            labelled += usize::from(label.is_some());
            label.take_if(|label| accepts != Some(*label > 0.0));
            kept += usize::from(label.is_some());
        }
    }
    tracing::info!(
        "the judge agrees with {kept} of {labelled} step labels; the rest are taken off"
    );
    Ok(())
}
