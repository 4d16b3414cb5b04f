use itertools::{Itertools, iproduct};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::testing::seeded;

fn uniform(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

fn triple_loop(input: &[f32], weight: &[f32], inputs: usize) -> Vec<f32> {
    let dot = |(x, w): (&[f32], &[f32])| x.iter().zip(w).map(|(x, w)| x * w).sum();
    iproduct!(input.chunks(inputs), weight.chunks(inputs)).map(dot).collect()
}

fn alone(input: &[f32], weight: &Packed) -> Vec<f32> {
    project(input, vec![Output { weight, plus: None, onto: None }]).concat()
}

/// The length of the error, as a share of that of the right values.
fn error(found: &[f32], expected: &[f32]) -> f32 {
    let errors: f32 = found.iter().zip_eq(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (errors / expected.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

proptest! {
    #![proptest_config(seeded(32))]

    /// Small integers multiply and add exactly, so any order of summation must agree.
    #[test]
    fn merged_float_products_equal_the_triple_loop(
        rows in 1..110usize,
        inputs in 1..140usize,
        outputs in [1..140usize, 1..70usize, 1..70usize],
    ) {
        let integers = |count, seed| uniform(count, seed).iter().map(|it| (8.0 * it).round()).collect_vec();
        let (input, weights) = (integers(rows * inputs, 0), outputs.map(|it| integers(it * inputs, 1)));
        let packed = (weights.iter().zip([Storage::Bf16, Storage::Bf16, Storage::F16]))
            .map(|(weight, storage)| Packed::new(Matrix::new(weight, inputs), storage))
            .collect_vec();
        let mut onto = vec![0.5; rows * outputs[1]];
        let targets = packed.iter().zip([None, Some(&mut onto[..]), None]);
        let found = project(&input, targets.map(|(weight, onto)| Output { weight, plus: None, onto }).collect());

        let expected = weights.each_ref().map(|weight| triple_loop(&input, weight, inputs));
        prop_assert_eq!([&found[0], &found[2]], [&expected[0], &expected[2]]);
        prop_assert_eq!(onto, expected[1].iter().map(|it| it + 0.5).collect_vec());
        prop_assert_eq!(&packed[0].unpack(), &weights[0]);
        prop_assert_eq!(&packed[0].transposed().transposed().unpack(), &weights[0]);
    }
}

#[test]
fn int8_products_are_within_two_percent_and_each_row_is_as_if_alone() {
    let (input, weight) = (uniform(100 * 200, 0), uniform(70 * 200, 1));
    let packed = Packed::new(Matrix::new(&weight, 200), Storage::Int8);
    let found = alone(&input, &packed);
    assert!((1e-3..0.02).contains(&error(&found, &triple_loop(&input, &weight, 200))));
    assert!(error(&packed.unpack(), &weight) < 0.012);
    assert_eq!(found, input.chunks(200).flat_map(|row| alone(row, &packed)).collect_vec());
}

/// With one scale for the row, all the other inputs would round to zero.
#[test]
fn an_outlier_input_spoils_only_its_own_block() {
    let (mut input, mut weight) = (uniform(640, 0), uniform(64 * 640, 1));
    input[3] = 1000.0;
    weight.chunks_mut(640).for_each(|row| row[..64].fill(0.0));
    let found = alone(&input, &Packed::new(Matrix::new(&weight, 640), Storage::Int8));
    assert!(error(&found, &triple_loop(&input, &weight, 640)) < 0.02);
}

#[test]
fn an_input_that_is_not_finite_is_never_rounded_away() {
    let packed = Packed::new(Matrix::new(&uniform(64, 1), 64), Storage::Int8);
    for (place, value) in iproduct!([0, 63], [f32::NAN, f32::INFINITY]) {
        let mut input = uniform(64, 0);
        input[place] = value;
        assert!(!alone(&input, &packed)[0].is_finite());
    }
}

#[test]
fn swiglu_gates_the_two_products() {
    let (input, weights) = (uniform(50 * 90, 0), [1, 2].map(|seed| uniform(70 * 90, seed)));
    let [gate, up] = weights.each_ref().map(|it| triple_loop(&input, it, 90));
    let expected = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
    let packed = weights.map(|it| Packed::new(Matrix::new(&it, 90), Storage::F32));
    assert!(error(&swiglu(&input, packed.each_ref()), &expected.collect_vec()) < 1e-6);
}
