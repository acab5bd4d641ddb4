// Copies of operands, converted to the type of the sums and laid out as a tile reads them.
#pragma once

#include <algorithm>

#include "cpu/product/tile.h"
#include "kernel/product.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

inline constexpr int kPanel = kTileVectors * kLanes<float>;  // the columns of b that a tile takes
inline constexpr int kMostPackedRows = 16 * kTileRows;
inline constexpr int kLineFloats = 16;

// The panel for the columns from j on starts `j * depth` into `data`.
struct Panels {
  const float* data;
  int64_t depth;

  MXOPS_INLINE Rows<const float> at(int64_t column) const { return {data + column * depth, kPanel}; }
};

// Copies a block into the accumulator type, and fills each row up to a whole vector with zeros.
template <class T>
MXOPS_HOT void copy_rows(int64_t rows, int64_t columns, Rows<const T> from, Rows<Acc<T>> to) {
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector<T>(0, columns,
                       [&](int64_t j, auto extent) { store(to[i] + j, load(from[i] + j, extent)); });
  }
}

// The same, turned: `to` gets `columns` rows of `rows` elements.
template <class T>
MXOPS_HOT void copy_transposed(int64_t rows, int64_t columns, Rows<const T> from, Rows<Acc<T>> to) {
  constexpr int kSide = kLanes<T>;
  for (int64_t i = 0; i < rows; i += kSide) {
    int64_t j = 0;
    Vec<Acc<T>> square[kSide];
    for (; i + kSide <= rows && j + kSide <= columns; j += kSide) {
      MXOPS_UNROLL
      for (int r = 0; r < kSide; ++r) square[r] = load(from[i + r] + j);
      transpose(square);
      MXOPS_UNROLL
      for (int r = 0; r < kSide; ++r) store(to[j + r] + i, square[r]);
    }
    for (; j < columns; j += kSide) {
      const Partial width{int(min<int64_t>(kSide, columns - j))};
      Vec<Acc<T>> edge[kSide] = {};
      for (int r = 0; r < min<int64_t>(kSide, rows - i); ++r) edge[r] = load(from[i + r] + j, width);
      transpose(edge);
      for (int r = 0; r < width.count; ++r) store(to[j + r] + i, edge[r]);
    }
  }
}

// For at most `kMostPackedRows` rows of a. Each tile gets its columns one after another, in room for `step`.
template <class T>
__attribute__((noinline, flatten)) void pack_columns(int64_t rows, int64_t depth, Rows<const T> columns,
                                                     int64_t step, float* to) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  for (int64_t k = 0; k < depth; ++k) {
    const T* from = columns[k];
    for (int64_t i = 0; i < rows + kLineFloats; i += 64 / sizeof(T))
      prefetch(from + i, 6 * columns.stride * sizeof(T));
    float converted[kMostPackedRows + kLanes<float>];
    const float* column = converted;
    if constexpr (kIsFloat) column = from;
    if (!kIsFloat || rows % kTileRows) {
      std::fill_n(converted + rows / kTileRows * kTileRows, rows % kTileRows ? kTileRows : 0, 0.0f);
      copy_rows<T>(1, rows, {from, 0}, {converted, 0});
      column = converted;
    }
    for (int64_t i = 0; i < rows; i += kTileRows) {
      __builtin_memcpy(to + i * step + k * kTileRows, column + i, kTileRows * sizeof(float));
    }
  }
}

// For the block of b that starts at `from`.
template <class T>
__attribute__((noinline, flatten)) void pack_panels(Matrices b, const T* from, int64_t depth, int64_t columns,
                                                    float* to) {
  if (b.column_stride != 1) {
    for (int64_t j = 0; j < columns; j += kPanel) {
      copy_transposed<T>(min<int64_t>(kPanel, columns - j), depth,
                         {from + j * b.column_stride, b.column_stride}, {to + j * depth, kPanel});
    }
    return;
  }
  for (int64_t k = 0; k < depth; ++k, from += b.row_stride) {
    int64_t j = 0;
    for (; j + kPanel <= columns; j += kPanel) {
      MXOPS_UNROLL
      for (int at = 0; at < kPanel; at += kLanes<float>) {
        if (at % kLineFloats == 0) prefetch(from + j + at, 6 * b.row_stride * sizeof(T));
        store(to + j * depth + k * kPanel + at, load(from + j + at));
      }
    }
    copy_rows<T>(1, columns - j, {from + j, 0}, {to + j * depth + k * kPanel, 0});
  }
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
