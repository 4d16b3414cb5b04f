//! Which examples each update takes. It is a function of the seed and the update's number, so a
//! resumed run needs no cursor.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

/// The keys of a recipe's `training` that decide the batches.
#[derive(Clone, Copy)]
pub struct Batching {
    pub batch_size: usize,
    pub group_size: usize,
    pub shuffle: bool,
}

pub struct Sampler {
    /// The indices of each problem's examples, or all in one list if they are not shuffled.
    problems: Vec<Vec<usize>>,
    count: usize,
    batching: Batching,
    seed: u64,
    epoch: Option<usize>,
    order: Vec<usize>,
}

impl Sampler {
    /// Samples from a pool of indices, each with its problem. It must not be empty.
    pub fn new<'a>(
        pool: impl Iterator<Item = (usize, &'a str)>,
        batching: Batching,
        seed: u64,
    ) -> Self {
        let (mut problems, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, problem) in pool {
            let problem = if batching.shuffle { problem } else { "" };
            let place = *places.entry(problem).or_insert(problems.len());
            problems.resize(problems.len().max(place + 1), Vec::new());
            problems[place].push(index);
        }
        Self {
            count: problems.iter().map(Vec::len).sum(),
            problems,
            batching,
            seed,
            epoch: None,
            order: Vec::new(),
        }
    }

    /// The examples of the batch with this number, counted from 0. An epoch's last may be short.
    pub fn batch(&mut self, number: usize) -> &[usize] {
        let size = self.batching.batch_size.min(self.count);
        let per_epoch = self.count.div_ceil(size);
        let (epoch, start) = (number / per_epoch, number % per_epoch * size);
        if self.epoch.replace(epoch) != Some(epoch) {
            self.order = self.epoch_order(epoch);
        }
        &self.order[start..self.count.min(start + size)]
    }

    /// Shuffles groups of one problem's examples, so that a batch's forest shares their prefixes.
    fn epoch_order(&self, epoch: usize) -> Vec<usize> {
        if !self.batching.shuffle {
            return self.problems.concat();
        }
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(epoch as u64);
        let mut problems = self.problems.clone();
        problems.iter_mut().for_each(|examples| examples.shuffle(&mut rng));
        let mut groups: Vec<_> = problems
            .iter()
            .flat_map(|examples| examples.chunks(self.batching.group_size))
            .collect();
        groups.shuffle(&mut rng);
        groups.concat()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Ten examples, of the problems 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, in batches of four.
    fn sampler(seed: u64, shuffle: bool) -> Sampler {
        let batching = Batching { batch_size: 4, group_size: 8, shuffle };
        Sampler::new(["0", "1", "2", "3", "4"].repeat(2).into_iter().enumerate(), batching, seed)
    }

    fn batches(mut sampler: Sampler, numbers: std::ops::Range<usize>) -> Vec<Vec<usize>> {
        numbers.map(|number| sampler.batch(number).to_vec()).collect()
    }

    #[test]
    fn each_epoch_takes_every_example_once_with_a_problems_examples_together() {
        let epochs = [0..3, 3..6].map(|numbers| batches(sampler(1, true), numbers).concat());
        assert_ne!(epochs[0], epochs[1]);
        assert_ne!(epochs[0], batches(sampler(2, true), 0..3).concat());
        for epoch in epochs {
            assert!(epoch.iter().tuples().all(|(a, b)| a % 5 == b % 5));
            assert!(epoch.into_iter().sorted().eq(0..10));
        }
    }

    #[test]
    fn starting_in_the_middle_gives_the_rows_of_an_unbroken_run() {
        assert_eq!(batches(sampler(1, true), 4..7), batches(sampler(1, true), 0..7)[4..]);
    }

    #[test]
    fn without_shuffling_the_order_is_the_datas() {
        assert_eq!(
            batches(sampler(1, false), 1..4),
            [vec![4, 5, 6, 7], vec![8, 9], vec![0, 1, 2, 3]]
        );
    }
}
