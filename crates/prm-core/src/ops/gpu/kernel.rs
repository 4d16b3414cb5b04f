//! Forest attention in CubeCL, in memory linear in the tokens.
//!
//! A cube is a square of units. It owns a tile of tokens, one for each row of units, and streams
//! past them the tiles that they can see, one token for each column. Other tiles are never loaded.
//! Sums are in `f32`, and each has one writer, so results do not depend on timing.

#![allow(unsafe_code, missing_docs, reason = "in the code that the macros write")]
#![allow(clippy::too_many_arguments, reason = "a kernel takes each buffer on its own")]

use cubecl::prelude::*;

pub const TILE: usize = 16;
const HIDDEN: f32 = -1e30;

/// The sizes that a kernel is compiled for.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
    /// How many of a head's values each unit holds.
    pub share: usize,
    /// From one row of a tile to the next. It is odd, which spreads a column over the memory banks.
    pub stride: usize,
}

/// Who sees whom. The lists are padded to whole tiles.
#[derive(CubeLaunch, CubeType)]
pub struct Tree {
    /// The token of each query.
    pub tokens: Array<u32>,
    /// For each token: the end of its subtree, its depth, and its row among the keys.
    pub ends: Array<u32>,
    pub depths: Array<u32>,
    pub key_rows: Array<u32>,
    /// The last end in each tile.
    pub tile_ends: Array<u32>,
    pub queries: u32,
    pub window: u32,
    pub scale: f32,
}

#[cube]
impl Tree {
    fn sees(&self, query: usize, key: usize) -> bool {
        let token = self.tokens[query] as usize;
        let is_near = self.depths[token] < self.depths[key] + self.window;
        query < self.queries as usize && key <= token && token < self.ends[key] as usize && is_near
    }

    /// Where a query's head starts. Padding reads the last query.
    fn query_start(&self, query: usize, head: usize, #[comptime] heads: Heads) -> usize {
        (min(query, self.queries as usize - 1) * heads.queries + head) * heads.size
    }

    fn key_start(&self, key: usize, key_head: usize, #[comptime] heads: Heads) -> usize {
        (self.key_rows[key] as usize * heads.keys + key_head) * heads.size
    }
}

/// Also gives each query's `ln Σ exp(score)`, from which the backward pass has the probabilities.
#[cube(launch)]
pub fn forward<E: Float>(
    queries: &Array<E>,
    keys: &Array<E>,
    values: &Array<E>,
    output: &mut Array<E>,
    log_totals: &mut Array<f32>,
    tree: &Tree,
    #[comptime] heads: Heads,
    #[define(E)] _dtype: StorageType,
) {
    let (row, column) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (first, head) = (CUBE_POS_X as usize * TILE, CUBE_POS_Y as usize);
    let (query, key_head) = (first + row, head * heads.keys / heads.queries);
    let start = tree.query_start(query, head, heads);
    let mut key_tile = tile(heads);
    let mut value_tile = tile(heads);
    let mut scores = square();
    let mut weights = square();
    let mut sums = zeros(heads);
    let mut largest = f32::new(HIDDEN);
    let mut total = f32::new(0.0);

    for index in 0..tree.tokens[first + TILE - 1] as usize / TILE + 1 {
        if tree.tile_ends[index] > tree.tokens[first] {
            let from = tree.key_start(index * TILE + row, key_head, heads);
            load(&mut key_tile, keys, from, heads);
            load(&mut value_tile, values, from, heads);
            sync_cube();
            let score = dot(queries, start, &key_tile, heads) * tree.scale;
            let score = select(tree.sees(query, index * TILE + column), score, HIDDEN);
            scores[row * TILE + column] = score;
            sync_cube();

            // What was summed under a smaller maximum shrinks to fit the new one.
            let before = largest;
            for other in 0..TILE {
                largest = max(largest, scores[row * TILE + other]);
            }
            let shrink = f32::exp(before - largest);
            weights[row * TILE + column] = f32::exp(score - largest);
            sync_cube();
            total *= shrink;
            for other in 0..TILE {
                total += weights[row * TILE + other];
            }
            mix(&mut sums, shrink, &weights, &value_tile, heads);
            sync_cube();
        }
    }
    if query < tree.queries as usize {
        store(output, start, &sums, 1.0 / total, heads);
        if column == 0 {
            log_totals[start / heads.size] = largest + f32::ln(total);
        }
    }
}

/// `∂q = Σ ∂score · k`, with `∂score = scale · p · (∂y · v − ∂y · y)`. Also gives `∂y · y`.
#[cube(launch)]
pub fn query_gradient<E: Float>(
    queries: &Array<E>,
    keys: &Array<E>,
    values: &Array<E>,
    output: &Array<E>,
    log_totals: &Array<f32>,
    grad: &Array<E>,
    of_queries: &mut Array<E>,
    means: &mut Array<f32>,
    tree: &Tree,
    #[comptime] heads: Heads,
    #[define(E)] _dtype: StorageType,
) {
    let (row, column) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (first, head) = (CUBE_POS_X as usize * TILE, CUBE_POS_Y as usize);
    let (query, key_head) = (first + row, head * heads.keys / heads.queries);
    let start = tree.query_start(query, head, heads);
    let mut key_tile = tile(heads);
    let mut value_tile = tile(heads);
    let mut of_scores = square();
    let mut sums = zeros(heads);
    let mut mean = f32::new(0.0);
    for offset in 0..heads.size {
        mean += f32::cast_from(grad[start + offset]) * f32::cast_from(output[start + offset]);
    }

    for index in 0..CUBE_POS_X as usize + 1 {
        if tree.tile_ends[index] as usize > first {
            let from = tree.key_start(index * TILE + row, key_head, heads);
            load(&mut key_tile, keys, from, heads);
            load(&mut value_tile, values, from, heads);
            sync_cube();
            let score = dot(queries, start, &key_tile, heads) * tree.scale;
            let score = select(tree.sees(query, index * TILE + column), score, HIDDEN);
            let weight = f32::exp(score - log_totals[start / heads.size]);
            of_scores[row * TILE + column] = weight * (dot(grad, start, &value_tile, heads) - mean);
            sync_cube();
            mix(&mut sums, 1.0, &of_scores, &key_tile, heads);
            sync_cube();
        }
    }
    if query < tree.queries as usize {
        store(of_queries, start, &sums, tree.scale, heads);
        if column == 0 {
            means[start / heads.size] = mean;
        }
    }
}

/// `∂k = Σ ∂score · q` and `∂v = Σ p · ∂y`. The queries that see a key are its subtree, so one run.
#[cube(launch)]
pub fn key_gradients<E: Float>(
    queries: &Array<E>,
    keys: &Array<E>,
    values: &Array<E>,
    log_totals: &Array<f32>,
    means: &Array<f32>,
    grad: &Array<E>,
    of_keys: &mut Array<E>,
    of_values: &mut Array<E>,
    tree: &Tree,
    #[comptime] heads: Heads,
    #[define(E)] _dtype: StorageType,
) {
    let (row, column) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (own, key_head) = (CUBE_POS_X as usize, CUBE_POS_Y as usize);
    let key = own * TILE + row;
    let start = tree.key_start(key, key_head, heads);
    let group = comptime![heads.queries / heads.keys];
    let mut query_tile = tile(heads);
    let mut grad_tile = tile(heads);
    let mut weights = square();
    let mut of_scores = square();
    let mut key_sums = zeros(heads);
    let mut value_sums = zeros(heads);

    for index in own..(tree.tile_ends[own] as usize - 1) / TILE + 1 {
        for head in key_head * group..(key_head + 1) * group {
            let from = tree.query_start(index * TILE + row, head, heads);
            load(&mut query_tile, queries, from, heads);
            load(&mut grad_tile, grad, from, heads);
            sync_cube();
            let query = index * TILE + column;
            let slot = tree.query_start(query, head, heads) / heads.size;
            let score = dot(keys, start, &query_tile, heads) * tree.scale;
            let weight = f32::exp(select(tree.sees(query, key), score, HIDDEN) - log_totals[slot]);
            weights[row * TILE + column] = weight;
            of_scores[row * TILE + column] =
                weight * (dot(values, start, &grad_tile, heads) - means[slot]);
            sync_cube();
            mix(&mut key_sums, 1.0, &of_scores, &query_tile, heads);
            mix(&mut value_sums, 1.0, &weights, &grad_tile, heads);
            sync_cube();
        }
    }
    if key < tree.queries as usize {
        store(of_keys, start, &key_sums, tree.scale, heads);
        store(of_values, start, &value_sums, 1.0, heads);
    }
}

#[cube]
fn tile(#[comptime] heads: Heads) -> SharedMemory<f32> {
    SharedMemory::<f32>::new(comptime![TILE * heads.stride])
}

#[cube]
fn square() -> SharedMemory<f32> {
    SharedMemory::<f32>::new(comptime![TILE * TILE])
}

#[cube]
fn zeros(#[comptime] heads: Heads) -> Array<f32> {
    let mut sums = Array::<f32>::new(heads.share);
    #[unroll]
    for part in 0..heads.share {
        sums[part] = 0.0;
    }
    sums
}

/// A row of units copies one head into its row of the tile.
#[cube]
fn load<E: Float>(
    tile: &mut SharedMemory<f32>,
    from: &Array<E>,
    start: usize,
    #[comptime] heads: Heads,
) {
    #[unroll]
    for part in 0..heads.share {
        let offset = part * TILE + UNIT_POS_X as usize;
        let value = from[start + min(offset, heads.size - 1)];
        tile[UNIT_POS_Y as usize * heads.stride + offset] = f32::cast_from(value);
    }
}

/// The unit's own head, times the tile's head for its column.
#[cube]
fn dot<E: Float>(
    own: &Array<E>,
    start: usize,
    tile: &SharedMemory<f32>,
    #[comptime] heads: Heads,
) -> f32 {
    let mut sum = f32::new(0.0);
    for offset in 0..heads.size {
        sum +=
            f32::cast_from(own[start + offset]) * tile[UNIT_POS_X as usize * heads.stride + offset];
    }
    sum
}

/// `sums = kept · sums + weights · tile`, for the unit's share of its row.
#[cube]
fn mix(
    sums: &mut Array<f32>,
    kept: f32,
    weights: &SharedMemory<f32>,
    tile: &SharedMemory<f32>,
    #[comptime] heads: Heads,
) {
    #[unroll]
    for part in 0..heads.share {
        let mut sum = sums[part] * kept;
        for other in 0..TILE {
            let value = tile[other * heads.stride + part * TILE + UNIT_POS_X as usize];
            sum += weights[UNIT_POS_Y as usize * TILE + other] * value;
        }
        sums[part] = sum;
    }
}

#[cube]
fn store<E: Float>(
    to: &mut Array<E>,
    start: usize,
    sums: &Array<f32>,
    factor: f32,
    #[comptime] heads: Heads,
) {
    #[unroll]
    for part in 0..heads.share {
        let offset = part * TILE + UNIT_POS_X as usize;
        if offset < heads.size {
            to[start + offset] = E::cast_from(sums[part] * factor);
        }
    }
}
