// A CSR matrix times a dense one, without atomics, so that results repeat. A few lanes add up each row. So
// that no row keeps them long, pieces of entries that lie inside one row are summed beforehand, and pieces of
// those.
#pragma once

#include "cuda/lanes.cuh"
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/sparse.h"

namespace mxops::cuda {
namespace {

constexpr const char* kSparse = "sparse_dot";

// Whatever it returns is in range, even if the pattern is malformed. It then sets the flag.
struct CheckedPattern : CsrPattern {
  int* malformed;

  MXOPS_DEVICE int64_t read(const void* indices, int64_t i) const {
    return index_type == DType::int32 ? static_cast<const int32_t*>(indices)[i]
                                      : static_cast<const int64_t*>(indices)[i];
  }

  MXOPS_DEVICE int64_t below(int64_t limit, int64_t index) const {
    if (uint64_t(index) < uint64_t(limit)) return index;
    *malformed = 1;
    return 0;
  }

  MXOPS_DEVICE int64_t offset(int64_t row) const { return below(entries + 1, read(crow, row)); }

  // For rows from 0 to `rows`, inclusive.
  MXOPS_DEVICE void check_offset(int64_t row) const {
    const int64_t own = offset(row);
    if ((row == 0 && own != 0) || (row == rows ? own != entries : own > read(crow, row + 1))) *malformed = 1;
  }

  MXOPS_DEVICE int64_t row_of(int64_t entry) const {
    int64_t low = 0, high = rows - 1;
    while (low < high) {
      const int64_t middle = high - (high - low) / 2;
      read(crow, middle) <= entry ? low = middle : high = middle - 1;
    }
    return low;
  }
};

// Level 0 has the entries. A row of the next level is the sum of a piece of 2^shift of this one's.
template <class T>
struct Levels {
  static constexpr int kMost = 8;

  CheckedPattern pattern;
  const T *values, *dense;
  int64_t pitch, width;
  int count = 1, shift = 0;
  Acc<T>* sums[kMost] = {};
};

// The lanes that share a sum: 2^across side by side, each with N columns, times 2^down that take turns.
struct Team {
  int across, down;
  unsigned tiles;  // of the width

  int64_t threads_for(int64_t sums) const { return sums * tiles << (across + down); }
};

template <class T, int N>
class PartialSum {
 public:
  MXOPS_DEVICE PartialSum(const Levels<T>& levels, Team team) : levels_(levels), team_(team) {
    const int64_t task = thread_number() >> (team.across + team.down);
    number = team.tiles == 1 ? task : task / team.tiles;
    turn_ = threadIdx.x >> team.across & ((1 << team.down) - 1);
    left_ = (((task - number * team.tiles) << team.across) + (threadIdx.x & ((1 << team.across) - 1))) * N;
  }

  int64_t number;

  MXOPS_DEVICE void add(int level, int64_t begin, int64_t end) {
    const bool has_columns = left_ < levels_.width;
    MXOPS_KEEP_LOOP
    for (int64_t first = begin + turn_; first < end; first += kInFlight << team_.down) {
      const int64_t left_over = (end - first + (1 << team_.down) - 1) >> team_.down;
      const int count = left_over < kInFlight ? left_over : kInFlight;
      if (level == 0)
        add_entries(first, count, has_columns);
      else if (has_columns)
        add_sums(levels_.sums[level], first, count);
    }
  }

  // The whole warp calls this.
  MXOPS_DEVICE void finish(Acc<T>* out, bool exists) {
    for (int distance = 1 << team_.across; distance < 1 << (team_.across + team_.down); distance *= 2) {
      MXOPS_UNROLL
      for (Acc<T>& sum : sums_) sum += from_partner(sum, distance);
    }
    if (exists && turn_ == 0 && left_ < levels_.width)
      store<N>(out, number * levels_.width + left_, {0, N}, [&](int j) { return sums_[j]; });
  }

 private:
  static constexpr int kInFlight = 4;

  MXOPS_DEVICE void add_entries(int64_t first, int count, bool has_columns) {
    const CheckedPattern& pattern = levels_.pattern;
    int64_t columns[kInFlight];
    T values[kInFlight];
    MXOPS_UNROLL
    for (int t = 0; t < kInFlight; ++t) {
      const int64_t entry = first + (t < count ? t << team_.down : 0);
      columns[t] = pattern.read(pattern.col, entry);
      values[t] = levels_.values[entry];
    }
    Pack<T, N> rows[kInFlight];
    MXOPS_UNROLL
    for (int t = 0; t < kInFlight; ++t) {
      const int64_t column = pattern.below(pattern.columns, columns[t]);
      rows[t] = load<N>(levels_.dense, column * levels_.pitch + left_, {0, t < count && has_columns ? N : 0});
    }
    MXOPS_UNROLL
    for (int t = 0; t < kInFlight; ++t) {
      const Acc<T> value = t < count ? widen(values[t]) : 0;
      MXOPS_UNROLL
      for (int j = 0; j < N; ++j) sums_[j] = OneLane<Acc<T>>::fma(value, widen(rows[t][j]), sums_[j]);
    }
  }

  MXOPS_DEVICE void add_sums(const Acc<T>* sums, int64_t first, int count) {
    Pack<Acc<T>, N> rows[kInFlight];
    MXOPS_UNROLL
    for (int t = 0; t < kInFlight; ++t)
      rows[t] = load<N>(sums, (first + (t << team_.down)) * levels_.width + left_, {0, t < count ? N : 0});
    MXOPS_UNROLL
    for (int j = 0; j < N; ++j) sums_[j] += (rows[0][j] + rows[1][j]) + (rows[2][j] + rows[3][j]);
  }

  const Levels<T>& levels_;
  Team team_;
  int turn_;
  int64_t left_;
  Acc<T> sums_[N] = {};
};

// Fills `level`, which has `count` rows. Those that span several of the matrix's rows are never read.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 4 : 3)
    sum_pieces(const __grid_constant__ Levels<T> levels, Team team, int level, int64_t count) {
  PartialSum<T, N> sum(levels, team);
  const int shift = levels.shift, span = level * shift;
  const CheckedPattern& pattern = levels.pattern;
  const bool is_inside =
      sum.number < count && pattern.offset(pattern.row_of(sum.number << span) + 1) >> span > sum.number;
  if (is_inside) sum.add(level - 1, sum.number << shift, (sum.number + 1) << shift);
  sum.finish(levels.sums[level], is_inside);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 4 : 3)
    sum_rows(const __grid_constant__ Levels<T> levels, Team team, Acc<T>* out) {
  PartialSum<T, N> sum(levels, team);
  const CheckedPattern& pattern = levels.pattern;
  const bool exists = sum.number < pattern.rows;
  int64_t begin = exists ? pattern.offset(sum.number) : 0, end = exists ? pattern.offset(sum.number + 1) : 0;
  if (sum.number <= pattern.rows) pattern.check_offset(sum.number);
  // Each level gives the ends of the row that do not fill a piece.
  MXOPS_KEEP_LOOP
  for (int side = 0; begin < end; ++side) {
    const int level = side / 2, shift = levels.shift;
    const int64_t first = (begin + (1 << shift) - 1) >> shift, last = end >> shift;
    const bool is_top = level + 1 == levels.count || first >= last;
    sum.add(level, side % 2 ? last << shift : begin, is_top || side % 2 ? end : first << shift);
    if (is_top) break;
    if (side % 2) begin = first, end = last;
  }
  sum.finish(out, exists);
}

inline int log2_for(int64_t n, int most) { return __builtin_ctz(power_of_two_for(n, most)); }

template <int N, class T>
void sum_levels(Stream& stream, Levels<T> levels, Acc<T>* out) {
  const CheckedPattern& pattern = levels.pattern;
  const int across = log2_for(levels.width / N, kWarp), most_down = kWarp >> across;
  const unsigned tiles = std::max<int64_t>(1, ceil_div(levels.width / N, 1 << across));
  const Team warp{across, log2_for(most_down, kWarp), tiles};
  // Longer pieces for very wide rows keep their sums about as large as the entries.
  levels.shift = log2_for(std::max<int64_t>({64, 16 * most_down, levels.width / 4}), 256);
  for (int64_t count = pattern.entries; count > 4 << levels.shift;) {
    const int level = levels.count++;
    count >>= levels.shift;
    levels.sums[level] = stream.scratch<Acc<T>>(count * levels.width);
    launch(kSparse, stream, thread_for_each(warp.threads_for(count)), sum_pieces<T, N>, levels, warp, level,
           count);
  }
  const Team team{across, log2_for(pattern.entries / std::max<int64_t>(1, pattern.rows) / 6, most_down),
                  tiles};
  launch(kSparse, stream, thread_for_each(team.threads_for(pattern.rows + 1)), sum_rows<T, N>, levels, team,
         out);
}

template <class T>
void multiply(Stream& stream, const CheckedPattern& pattern, const T* values, const CsrProduct& args) {
  const Levels<T> levels{pattern, values, static_cast<const T*>(args.b.data), args.b.pitch, args.width};
  Acc<T>* out = static_cast<Acc<T>*>(args.out);
  args.width % kPack<T> ? sum_levels<1>(stream, levels, out) : sum_levels<kPack<T>>(stream, levels, out);
}

}  // namespace
}  // namespace mxops::cuda
