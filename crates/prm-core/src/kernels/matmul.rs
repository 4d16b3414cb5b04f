//! Matrix products, cut into blocks for the thread pool.

use itertools::iproduct;
use rayon::prelude::*;

use super::matrix::{Matrix, Product, Widen, even_ranges};
use super::rows::fill_rows;
use super::tile::{self, Target};

/// Below this many multiplications, waking another thread costs more than it saves.
pub(super) const SHARED_FROM: usize = 1 << 19;

/// The product, row by row.
pub fn multiply<T: Widen>(product: Product<T>) -> Vec<f32> {
    let mut out = Vec::with_capacity(product.len());
    // SAFETY: there is room for the whole product, and all of it is written before it is exposed.
    unsafe {
        let stride = product.right.columns;
        share_out(Target { start: out.as_mut_ptr(), stride, add: false }, product);
        out.set_len(product.len());
    }
    out
}

/// `out += product`.
pub fn add_product<T: Widen>(out: &mut [f32], product: Product<T>) {
    assert_eq!(out.len(), product.len());
    let target = Target { start: out.as_mut_ptr(), stride: product.right.columns, add: true };
    // SAFETY: `out` is exclusive, initialised and of the product's size.
    unsafe { share_out(target, product) }
}

/// `out = left · right` on the calling thread, reusing `out`'s memory.
pub(super) fn product_into(out: &mut Vec<f32>, left: Matrix, right: Matrix) {
    let len = left.rows * right.columns;
    out.clear();
    out.reserve(len);
    // SAFETY: as in `multiply`.
    unsafe {
        let target = Target { start: out.as_mut_ptr(), stride: right.columns, add: false };
        tile::multiply(target, left.times(right));
        out.set_len(len);
    }
}

/// # Safety
/// As for [`tile::multiply`].
unsafe fn share_out<T: Widen>(target: Target, product: Product<T>) {
    let Product { left, right } = product;
    // A transposed operand is swept once for each block of columns, so copying it first pays.
    let copy = (left.column_stride != 1 && right.columns > 128).then(|| row_major(left));
    let left = copy.as_ref().map_or(left, |copy| Matrix::new(copy, left.columns));
    let product = left.times(right);

    if left.rows * left.columns * right.columns < SHARED_FROM {
        // SAFETY: passed on from the caller.
        return unsafe { tile::multiply(target, product) };
    }
    let threads = rayon::current_num_threads();
    let columns = tile::column_blocks(right);
    // Each block of rows packs the columns anew, so rows are cut only to give all threads as much.
    let column_blocks = columns.clone().count();
    let balanced = |row_blocks: &usize| {
        let blocks = row_blocks * column_blocks;
        blocks.is_multiple_of(threads) || blocks >= 8 * threads
    };
    let row_blocks = (1..threads).find(balanced).unwrap_or(threads);
    let rows = even_ranges(left.rows, left.rows.div_ceil(row_blocks), tile::ROWS);

    let blocks: Vec<_> = iproduct!(rows, columns).collect();
    blocks.into_par_iter().with_max_len(1).for_each(|(rows, columns)| {
        let target = target.at(rows.start, columns.start);
        // SAFETY: the blocks are disjoint parts of the caller's target.
        unsafe { tile::multiply(target, product.block(rows, columns)) };
    });
}

fn row_major(matrix: Matrix) -> Vec<f32> {
    const BAND: usize = 16;
    let mut bands = fill_rows(matrix.rows.div_ceil(BAND), BAND * matrix.columns, |band, out| {
        let rows = BAND.min(matrix.rows - band * BAND);
        for column in 0..matrix.columns {
            let start = band * BAND * matrix.row_stride + column * matrix.column_stride;
            for row in 0..rows {
                out[row * matrix.columns + column] = matrix.data[start + row * matrix.row_stride];
            }
        }
    });
    bands.truncate(matrix.rows * matrix.columns);
    bands
}

#[cfg(test)]
mod tests {
    use half::bf16;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn view<T>(data: &[T], rows: usize, columns: usize, transposed: bool) -> Matrix<'_, T> {
        if transposed { Matrix::new(data, rows).transposed() } else { Matrix::new(data, columns) }
    }

    proptest! {
        #![proptest_config(seeded(48))]

        /// Small integers multiply and add exactly, so any order of summation must agree.
        #[test]
        fn products_equal_the_triple_loop(
            rows in 1..40usize,
            depth in prop_oneof![1..20usize, 760..800usize],
            columns in prop_oneof![1..40usize, 120..200usize],
            transposed in any::<(bool, bool)>(),
        ) {
            let left: Vec<f32> = (0..rows * depth).map(|i| (i * 7 % 11) as f32 - 5.0).collect();
            let right: Vec<bf16> =
                (0..depth * columns).map(|i| bf16::from_f32((i * 5 % 13) as f32 - 6.0)).collect();
            let left = view(&left, rows, depth, transposed.0);
            let right = view(&right, depth, columns, transposed.1);
            let term = |i: usize, j: usize, k: usize| {
                left.data[i * left.row_stride + k * left.column_stride]
                    * right.data[k * right.row_stride + j * right.column_stride].to_f32()
            };
            let expected: Vec<f32> = iproduct!(0..rows, 0..columns)
                .map(|(i, j)| (0..depth).map(|k| term(i, j, k)).sum())
                .collect();

            let mut out = multiply(left.times(right));
            prop_assert_eq!(&out, &expected);
            add_product(&mut out, left.times(right));
            let twice: Vec<f32> = expected.iter().map(|once| 2.0 * once).collect();
            prop_assert_eq!(out, twice);
        }
    }
}
