//! PRISM's curriculum: the pairs that the model finds easiest come first.

use itertools::Itertools;

/// The stage that a batch belongs to, and the batch's number within it. Stages share the updates evenly.
pub fn locate(batch: usize, batches: usize, stages: usize) -> (usize, usize) {
    let stages = stages.min(batches);
    let stage = batch * stages / batches;
    (stage, batch - (stage * batches).div_ceil(stages))
}

/// A stage's examples, given the margins of those not yet used: of those of `least` or more,
/// the easiest share, such that this stage and the `stages_left - 1` after it would take them all.
pub fn easiest(margins: &[(usize, f32)], least: f32, stages_left: usize) -> Vec<usize> {
    let ranked =
        margins.iter().filter(|(_, margin)| *margin >= least).sorted_by(|a, b| b.1.total_cmp(&a.1));
    let share = ranked.len().div_ceil(stages_left);
    ranked.take(share).map(|&(index, _)| index).sorted().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stages_take_the_largest_margins_first_and_none_below_the_least() {
        let margins = [0.1, -2.0, 3.0, 0.0, 1.0, f32::NAN].into_iter().enumerate().collect_vec();
        assert_eq!(easiest(&margins, 0.0, 4), [2]);
        assert_eq!(easiest(&margins, 0.0, 2), [2, 4]);
        assert_eq!(easiest(&margins, 0.0, 1), [0, 2, 3, 4]);
        assert_eq!(easiest(&margins, f32::NEG_INFINITY, 1), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn each_stage_counts_its_batches_from_zero() {
        let located = (0..7).map(|batch| locate(batch, 7, 3)).collect_vec();
        assert_eq!(located, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 0), (2, 1)]);
        assert_eq!(locate(1, 2, 4), (1, 0));
    }
}
