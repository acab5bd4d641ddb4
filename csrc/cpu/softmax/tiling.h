// How softmax and its backward cut a tensor into work. Cuts follow from the shape alone, never from the
// thread count, so sums are always taken in the same order.
#pragma once

#include <limits>

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "kernel/softmax.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

inline constexpr int64_t kRowChunk = 4096;  // a chunk and its exponentials fit the first-level cache

template <class A>
inline constexpr A kInfinity = std::numeric_limits<A>::infinity();

inline int64_t live_length(const SoftmaxProblem& problem, int64_t row) {
  return problem.length ? std::clamp<int64_t>(problem.length[row], 0, problem.shape.n) : problem.shape.n;
}

template <class T>
MXOPS_INLINE void fill(T* to, int64_t begin, int64_t end, Acc<T> value) {
  for_each_vector<T>(begin, end, [&](int64_t i, auto extent) { store(to + i, splat(value), extent); });
}

// A piece of one row, of which the first `live` elements count.
struct RowChunk {
  int64_t offset, size, live;

  RowChunk(const SoftmaxProblem& problem, int64_t row, int64_t chunk)
      : offset(row * problem.shape.n + chunk * kRowChunk),
        size(min(kRowChunk, problem.shape.n - chunk * kRowChunk)),
        live(std::clamp<int64_t>(live_length(problem, row) - chunk * kRowChunk, 0, size)) {}
};

// Rectangles of an (n, inner) matrix. A strip is the stack of tiles that covers some columns from top to
// bottom.
template <class T>
struct ColumnTiling {
  static constexpr int64_t kTileVectors = 32768 / kVectorBytes;
  static constexpr int64_t kMostVectorsWide = 1024 / kVectorBytes;

  struct Tile {
    int64_t offset, height, width;
  };

  AxisSplit shape;
  int64_t height, vectors, strips_across, strips, chunks;

  explicit ColumnTiling(AxisSplit split)
      : shape(split),
        height(split.n <= 256 ? split.n : 64),
        vectors(min(ceil_div(split.inner, kLanes<T>), min(kTileVectors / height, kMostVectorsWide))),
        strips_across(ceil_div(split.inner, vectors * kLanes<T>)),
        strips(split.outer * strips_across),
        chunks(ceil_div(split.n, height)) {}

  int64_t tile_elements() const { return height * vectors * kLanes<T>; }

  Tile tile(int64_t strip, int64_t chunk) const {
    const int64_t left = strip % strips_across * vectors * kLanes<T>, top = chunk * height;
    return {(strip / strips_across * shape.n + top) * shape.inner + left, min(height, shape.n - top),
            min(vectors * kLanes<T>, shape.inner - left)};
  }

  // Calls `f(offset, row, vector, extent)` for each vector of the tile, in the order of memory.
  template <class F>
  MXOPS_INLINE void for_each(Tile tile, F f) const {
    const int64_t pitch = shape.inner;
    for (int64_t row = 0; row < tile.height; ++row) {
      const int64_t start = tile.offset + row * pitch;
      for_each_vector<T>(0, tile.width,
                         [&](int64_t i, auto extent) { f(start + i, row, uint64_t(i) / kLanes<T>, extent); });
    }
  }
};

// Adds many terms with the error of one addition.
template <class V>
struct CompensatedSum {
  V sum{}, lost{};

  MXOPS_INLINE void add(V term) {
    const V corrected = term - lost, next = sum + corrected;
    const V error = (next - sum) - corrected;
    lost = where(error - error == 0, error);  // an infinite sum must not turn into NaN
    sum = next;
  }
};

// Two passes over `groups` of `chunks` each, with `stats` values of type Stat for each chunk:
// `gather(group, chunk, its_stats)`, then `combine(group_stats)`, then `finish(group, chunk, group_stats)`.
// A thread takes whole groups, which stay in its cache, unless there are too few to go round.
template <class Stat, class Gather, class Combine, class Finish>
void in_two_passes(int64_t groups, int64_t chunks, int64_t stats, int64_t chunk_grain, Gather gather,
                   Combine combine, Finish finish) {
  const int64_t group_stats = chunks * stats;
  if (chunks == 1 || shares_evenly(groups)) {
    return parallel_for(groups, grain_for(chunk_grain, chunks), [&](int64_t begin, int64_t end) {
      const Scratch<Stat> all(group_stats);
      for (int64_t group = begin; group < end; ++group) {
        for (int64_t chunk = 0; chunk < chunks; ++chunk) gather(group, chunk, &all[chunk * stats]);
        combine(all.data());
        for (int64_t chunk = 0; chunk < chunks; ++chunk) finish(group, chunk, all.data());
      }
    });
  }
  const Scratch<Stat> all(groups * group_stats);
  parallel_for(groups * chunks, chunk_grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) gather(i / chunks, i % chunks, &all[i * stats]);
  });
  for (int64_t group = 0; group < groups; ++group) combine(&all[group * group_stats]);
  parallel_for(groups * chunks, chunk_grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) finish(i / chunks, i % chunks, &all[i / chunks * group_stats]);
  });
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
