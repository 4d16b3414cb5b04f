//! The trained parameters, laid out in a few flat buffers.
//!
//! A collective or an optimizer step then takes one call for each bucket, and not for each
//! parameter. With a sharded optimizer, each rank keeps an equal part of every bucket.

use std::collections::HashMap;
use std::ops::Range;

use burn::prelude::Tensor;
use prm_core::FusedOps;
use prm_core::parameters::Named;

/// The most values in a bucket, unless one parameter has more.
const CAPACITY: usize = 1 << 25;
/// Parameters and shards start at a multiple of this, which lets a GPU use them where they are.
const ALIGNMENT: usize = 128;

pub struct Part {
    pub name: String,
    /// Its place in its bucket.
    pub range: Range<usize>,
    /// Its index among the parts of all the buckets.
    pub number: usize,
}

pub struct Bucket {
    pub parts: Vec<Part>,
    pub len: usize,
    /// What this rank keeps of it.
    pub shard: Range<usize>,
}

pub struct Buckets {
    /// In the order in which the backward pass completes them.
    pub all: Vec<Bucket>,
    pub is_sharded: bool,
    /// Each parameter's bucket, and its index there.
    places: HashMap<String, (usize, usize)>,
}

impl Buckets {
    /// `sizes` is in the order of the forward pass. Unless they `share` buckets, each parameter is
    /// one, and is never copied.
    pub fn new(sizes: Vec<(String, usize)>, share: bool, [rank, shards]: [usize; 2]) -> Self {
        let (mut all, mut places) = (Vec::<Bucket>::new(), HashMap::new());
        for (number, (name, size)) in sizes.into_iter().rev().enumerate() {
            if !all.last().is_some_and(|last| share && last.len + size <= CAPACITY) {
                all.push(Bucket { parts: Vec::new(), len: 0, shard: 0..0 });
            }
            let index = all.len() - 1;
            let start = all[index].len.next_multiple_of(ALIGNMENT);
            places.insert(name.clone(), (index, all[index].parts.len()));
            all[index].parts.push(Part { name, range: start..start + size, number });
            all[index].len = start + size;
        }
        for bucket in &mut all {
            if shards > 1 {
                bucket.len = bucket.len.next_multiple_of(shards * ALIGNMENT);
            }
            bucket.shard = bucket.len / shards * rank..bucket.len / shards * (rank + 1);
        }
        Self { all, is_sharded: shards > 1, places }
    }

    pub fn parameters(&self) -> usize {
        self.places.len()
    }

    /// A parameter's bucket, by index, and its part of that.
    pub fn find(&self, name: &str) -> Option<(usize, &Part)> {
        self.places.get(name).map(|&(bucket, part)| (bucket, &self.all[bucket].parts[part]))
    }
}

impl Bucket {
    /// Adds a tensor to its part of `sum`, which stands for zeros if it is absent.
    pub fn add<B: FusedOps>(
        &self,
        sum: Option<Tensor<B, 1>>,
        part: &Part,
        term: Tensor<B, 1>,
    ) -> Tensor<B, 1> {
        match sum {
            None if part.range.len() == self.len => term,
            None => B::add_at(Tensor::zeros([self.len], &term.device()), part.range.start, term),
            Some(sum) => B::add_at(sum, part.range.start, term),
        }
    }

    /// This rank's shard of the parameters' values.
    pub fn shard_of<B: FusedOps>(&self, values: &Named<B>) -> Tensor<B, 1> {
        let add = |sum, part: &Part| Some(self.add(sum, part, values[&part.name].clone()));
        let whole = self.parts.iter().fold(None, add).expect("a bucket has a part");
        if self.shard.len() == self.len {
            return whole;
        }
        // A copy, since a view would keep all of it.
        let own = Tensor::zeros([self.shard.len()], &whole.device());
        B::add_at(own, 0, B::part(whole, self.shard.clone()))
    }

    pub fn split<B: FusedOps>(&self, whole: &Tensor<B, 1>) -> Named<B> {
        let parts = self.parts.iter();
        parts.map(|it| (it.name.clone(), B::part(whole.clone(), it.range.clone()))).collect()
    }

    /// Each part that this rank keeps some of: with where that starts in the parameter, and where it
    /// is in the shard.
    pub fn kept(&self) -> impl Iterator<Item = (&Part, usize, Range<usize>)> {
        let Range { start, end } = self.shard;
        self.parts.iter().filter_map(move |part| {
            let (from, to) = (part.range.start.max(start), part.range.end.min(end));
            (from < to).then(|| (part, from - part.range.start, from - start..to - start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_hold_each_value_once_and_the_last_parameter_comes_first() {
        let sizes = [("a", 300), ("b", 1), ("c", CAPACITY), ("d", 5)];
        let mut held = HashMap::<_, Vec<_>>::new();
        for rank in 0..3 {
            let buckets =
                Buckets::new(sizes.map(|(name, it)| (name.into(), it)).into(), true, [rank, 3]);
            let lengths = buckets.all.iter().map(|bucket| bucket.shard.len());
            assert_eq!(Vec::from_iter(lengths), [128, 11_184_896, 256]);
            for (part, offset, range) in buckets.all.iter().flat_map(Bucket::kept) {
                held.entry(part.name.clone()).or_default().push((offset, range.len()));
            }
        }
        assert_eq!(held["a"], [(0, 128), (128, 172)]);
        assert_eq!([&held["b"], &held["d"]], [&[(0, 1)], &[(0, 5)]]);
        assert_eq!(held["c"].iter().map(|it| it.1).sum::<usize>(), CAPACITY);
    }
}
