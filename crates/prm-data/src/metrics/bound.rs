//! PRISM's bound on best-of-N, from a model's error rates alone.
//!
//! A problem's solutions are right with chance `p`, and a model accepts a right one with chance `t`
//! and a wrong one with chance `f`. So it accepts a share `q = p t + (1 − p) f`. A pick among the
//! accepted, or among all N if none is, is right with chance
//!
//! ```text
//! (1 − (1 − q)^N) · p t / q  +  (1 − q)^(N − 1) · p (1 − t)
//! ```
//!
//! This tends to `p t / q`: false positives set a ceiling, and false negatives only slow the climb.

use super::tally::ratio;

/// Solutions, as `[right][accepted]`.
pub(super) type Confusion = [[f64; 2]; 2];

/// Over weighted pools: the bound at each size, its limit, and the two error rates.
pub(super) fn bounds(pools: &[(f64, Confusion)], sizes: &[usize]) -> Vec<Option<f64>> {
    let accepted = |class: usize| {
        let sum = |of: fn([f64; 2]) -> f64| pools.iter().map(|(w, it)| w * of(it[class])).sum();
        ratio(sum(|it| it[1]), sum(|it| it[0] + it[1]))
    };
    let (f, t) = (accepted(0), accepted(1));
    let at = |n: f64| {
        let chances = pools.iter().map(|(weight, [wrong, right])| {
            let [wrong, right] = [wrong, right].map(|it| it[0] + it[1]);
            weight * chance(right / (right + wrong), t.unwrap_or(0.0), f.unwrap_or(0.0), n)
        });
        ratio(chances.sum(), pools.iter().map(|(weight, _)| weight).sum())
    };
    let all = sizes.iter().map(|&n| n as f64).chain([f64::INFINITY]);
    all.map(at).chain([f, t.map(|t| 1.0 - t)]).collect()
}

fn chance(p: f64, t: f64, f: f64, n: f64) -> f64 {
    let q = p * t + (1.0 - p) * f;
    let among_accepted = (1.0 - (1.0 - q).powf(n)) * ratio(p * t, q).unwrap_or(0.0);
    among_accepted + (1.0 - q).powf(n - 1.0) * p * (1.0 - t)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With p = 1/2, t = 4/5 and f = 2/5, q is 3/5. At N = 2 that gives 0.84 · 2/3 + 0.4 · 0.1.
    #[test]
    fn the_bound_starts_at_the_policy_and_ends_at_the_precision() {
        let found = bounds(&[(1.0, [[3.0, 2.0], [1.0, 4.0]])], &[1, 2]);
        for (found, expected) in found.into_iter().zip([0.5, 0.6, 2.0 / 3.0, 0.4, 0.2]) {
            assert!((found.unwrap() - expected).abs() < 1e-12);
        }
    }
}
