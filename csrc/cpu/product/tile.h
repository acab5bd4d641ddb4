// Small matrix products that stay in registers: the inner loops of dense products and of attention.
#pragma once

#include "cpu/simd/memory.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// The sums of a tile take three quarters of the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kVectorRegisters / 8;

// Calls `f.operator()<N>()` with N equal to `n`, which is in [1, Most].
template <int Most, class F>
MXOPS_INLINE void with_constant(int64_t n, const F& f) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, f);
  }
  f.template operator()<Most>();
}

// The left operand, which is read one element at a time and so may have any strides.
template <class S>
struct Scalars {
  const S* data;
  int64_t row_stride, depth_stride;

  MXOPS_INLINE Scalars from_row(int64_t row) const {
    return {data + row * row_stride, row_stride, depth_stride};
  }
};

// A matrix whose rows are contiguous.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  MXOPS_INLINE T* operator[](int64_t row) const { return data + row * stride; }
  MXOPS_INLINE Rows from(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, stride}; }
  MXOPS_INLINE operator Rows<const T>() const { return {data, stride}; }
};

struct Nothing {
  MXOPS_INLINE void operator()() const {}
};

// c = a b, or c += a b. Each element is one chain of sums along the depth, whatever tile it falls in.
// `meanwhile()` is called after every fourth step, for prefetching.
template <int Height, int Vectors, class S, class T, class F = Nothing>
MXOPS_INLINE void multiply_tile(int64_t depth, Scalars<S> a, Rows<const T> b, Rows<S> c, bool adds,
                                const F& meanwhile = {}) {
  Vec<S> sums[Height][Vectors] = {};
  const S* column = a.data;
  const T* row = b.data;
  const auto step = [&] {
    Vec<S> right[Vectors];
    MXOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = load(row + v * kLanes<S>);
    MXOPS_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Vec<S> left = splat(column[r * a.row_stride]);
      MXOPS_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(left, right[v], sums[r][v]);
    }
    column += a.depth_stride, row += b.stride;
  };
  for (; depth >= 4; depth -= 4) step(), step(), step(), step(), meanwhile();
  for (; depth > 0; --depth) step();
  const auto finish = [&](auto add_to_sum) {
    S* to = c.data;
    MXOPS_UNROLL
    for (int r = 0; r < Height; ++r, to += c.stride) {
      asm("" : "+r"(to));  // or GCC would work out every address ahead, and spill them
      MXOPS_UNROLL
      for (int v = 0; v < Vectors; ++v) store(to + v * kLanes<S>, add_to_sum(sums[r][v], to + v * kLanes<S>));
    }
  };
  adds ? finish([](Vec<S> sum, const S* old) { return load(old) + sum; })
       : finish([](Vec<S> sum, const S*) { return sum; });
}

// How many of the remaining rows the next tile takes. A tile of one or two rows would wait on its own sums.
MXOPS_INLINE int64_t next_height(int64_t remaining) {
  return remaining <= kTileRows ? remaining : remaining < kTileRows + 4 ? (remaining + 1) / 2 : kTileRows;
}

// The same for any number of rows, and `columns` rounded up to whole vectors. The operands are in the cache.
template <class S>
__attribute__((noinline, flatten)) void multiply_block(int64_t rows, int64_t columns, int64_t depth,
                                                       Scalars<S> a, std::type_identity_t<Rows<const S>> b,
                                                       Rows<S> c, bool adds) {
  for (int64_t j = 0; j < columns; j += kTileVectors * kLanes<S>) {
    with_constant<kTileVectors>(ceil_div(columns - j, kLanes<S>), [&]<int Vectors>() {
      for (int64_t i = 0, height; i < rows; i += height) {
        height = next_height(rows - i);
        with_constant<kTileRows>(height, [&]<int Height>() {
          multiply_tile<Height, Vectors>(depth, a.from_row(i), b.from(0, j), c.from(i, j), adds);
        });
      }
    });
  }
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
