//! A strided view of a slice, and the element types that weights are stored in.

use std::ops::Range;

use half::{bf16, f16};

/// A float that converts to `f32` exactly.
pub trait Widen: Copy + Send + Sync {
    fn widen(self) -> f32;

    /// The nearest value of this type.
    fn narrow(value: f32) -> Self;
}

impl Widen for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
}

impl Widen for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Widen for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// A matrix whose element `(i, j)` is `data[i * row_stride + j * column_stride]`.
///
/// Every constructor keeps all such indices inside `data`; the tile kernel relies on it.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T = f32> {
    pub(super) data: &'a [T],
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    pub(super) column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// Views `data` as rows of `columns` elements.
    pub fn new(data: &'a [T], columns: usize) -> Self {
        assert!(columns > 0 && data.len().is_multiple_of(columns));
        Self { data, rows: data.len() / columns, columns, row_stride: columns, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        Self {
            data: self.data,
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }

    pub(super) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = rows.start * self.row_stride + columns.start * self.column_stride;
        Self { data: &self.data[start..], rows: rows.len(), columns: columns.len(), ..self }
    }
}

/// `left · right`.
#[derive(Clone, Copy)]
pub struct Product<'a, T = f32> {
    pub left: Matrix<'a>,
    pub right: Matrix<'a, T>,
}

impl<'a> Matrix<'a> {
    pub fn times<T>(self, right: Matrix<'a, T>) -> Product<'a, T> {
        Product { left: self, right }
    }
}

impl<T: Copy> Product<'_, T> {
    pub(super) fn len(self) -> usize {
        self.left.rows * self.right.columns
    }

    pub(super) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let Self { left, right } = self;
        left.block(rows, 0..left.columns).times(right.block(0..right.rows, columns))
    }
}

/// Cuts `0..total` into the fewest ranges of about `most`, as evenly as multiples of `unit` allow.
pub(super) fn even_ranges(
    total: usize,
    most: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let units = total.div_ceil(unit);
    let parts = units.div_ceil(most.div_ceil(unit).max(1));
    let edge = move |part: usize| total.min((part * units).div_ceil(parts) * unit);
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}
