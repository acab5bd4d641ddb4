// How softmax and its backward share a tensor among threads. Both take a statistic of each row, then rewrite
// the row with it. A `Pass` supplies the arithmetic:
//
//   Stat, Values<N>             the statistic, and N elements of each input
//   read<N>(at, extent)
//   nothing(), merge(a, b)      the statistic of no element, and of two sets of elements
//   measure(values, extent)     that of a pack's elements; `measure_one` is for one of them
//   finished(stat)              what `write` needs to know of a whole row
//   write<N>(at, extent, values, live, finished_of_element)
//   whole_row(...)              all of that, for a row that is in registers
#pragma once

#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/softmax.h"

namespace mxops::cuda {
namespace {

constexpr const char* kSoftmax = "fast_softmax";
constexpr int kHeldPacks = 4, kMostHolders = 512;

// A stretch of a row, as packs that are aligned in memory: the first may begin before the row does.
template <int N>
struct RowPacks {
  int64_t first, lead, size, live;

  MXOPS_DEVICE RowPacks(const SoftmaxProblem& problem, int64_t row, int64_t begin, int64_t end) {
    const bool exists = row < problem.shape.outer;
    const int64_t start = row * problem.shape.n + begin;
    lead = start % N;
    first = start - lead;
    size = exists ? end - begin : 0;
    const int64_t length = exists && problem.length ? problem.length[row] : end;
    live = length <= begin ? 0 : length - begin < size ? length - begin : size;
  }

  MXOPS_DEVICE bool reaches(int64_t pack) const { return pack * N < lead + size; }
  MXOPS_DEVICE int64_t at(int64_t pack) const { return first + pack * N; }
  MXOPS_DEVICE Extent all(int64_t pack) const { return {lead - pack * N, lead + size - pack * N}; }
  MXOPS_DEVICE Extent living(int64_t pack) const { return {lead - pack * N, lead + live - pack * N}; }
};

// A row stays in the registers of `lanes` threads: part of a warp, or the whole block.
template <class Pass>
__global__ void __launch_bounds__(kMostHolders) held_rows(Pass pass, SoftmaxProblem problem, int lanes) {
  __shared__ typename Pass::A partial[kMostHolders / kWarp];
  const int lane = threadIdx.x & (lanes - 1);
  const RowPacks<Pass::kWidth> row(problem, thread_number() >> (31 - __clz(lanes)), 0, problem.shape.n);
  pass.whole_row(
      row, [&](int held) { return lane + held * lanes; },
      [lanes, room = partial](auto value, auto op) { return fold_in_group(value, op, lanes, room); });
}

// Longer rows and columns are read twice. If they are cut into chunks, a launch for each step passes the
// chunks' statistics through memory.
enum class Steps { both, measure, write };

template <class Stat>
struct Chunks {
  int64_t count, length;
  Stat* stats;
};

template <class Pass>
__global__ void __launch_bounds__(kThreads, 2)
    long_rows(Pass pass, SoftmaxProblem problem, Chunks<typename Pass::Stat> chunks, Steps steps) {
  using Stat = typename Pass::Stat;
  constexpr int N = Pass::kWidth;
  __shared__ Stat partial[kThreads / kWarp];
  const auto merge = [&](Stat a, Stat b) { return pass.merge(a, b); };
  const int64_t index = blockIdx.x / chunks.count, begin = blockIdx.x % chunks.count * chunks.length;
  const int64_t end = begin + chunks.length < problem.shape.n ? begin + chunks.length : problem.shape.n;
  const RowPacks<N> row(problem, index, begin, end);

  Stat stat = pass.nothing();
  if (steps == Steps::write) {
    for (int64_t c = threadIdx.x; c < chunks.count; c += kThreads)
      stat = merge(stat, chunks.stats[index * chunks.count + c]);
  } else {
    for (int64_t p = threadIdx.x; row.reaches(p); p += 2 * kThreads) {
      const int64_t q = p + kThreads;  // two loads in flight
      const auto first = pass.template read<N>(row.at(p), row.living(p));
      const auto second = pass.template read<N>(row.at(q), row.living(q));
      stat = merge(stat, merge(pass.measure(first, row.living(p)), pass.measure(second, row.living(q))));
    }
  }
  stat = fold_in_group(stat, merge, kThreads, partial);
  if (steps == Steps::measure) {
    if (threadIdx.x == 0) chunks.stats[blockIdx.x] = stat;
    return;
  }
  stat = pass.finished(stat);
  for (int64_t p = threadIdx.x; row.reaches(p); p += kThreads) {
    pass.template write<N>(row.at(p), row.all(p), pass.template read<N>(row.at(p), row.living(p)),
                           row.living(p), [&](int) { return stat; });
  }
}

// Along an inner axis. A block is `across` threads wide, and each thread has N adjacent columns.
template <class Pass, int N>
__global__ void __launch_bounds__(kThreads, 2)
    columns(Pass pass, AxisSplit shape, int across, Chunks<typename Pass::Stat> chunks, Steps steps) {
  using Stat = typename Pass::Stat;
  __shared__ Stat partial[kThreads];
  const auto merge = [&](Stat a, Stat b) { return pass.merge(a, b); };
  const int down = kThreads / across, y = threadIdx.x / across;
  const int64_t chunk = blockIdx.x % chunks.count;
  const int64_t column = (blockIdx.x / chunks.count * across + threadIdx.x % across) * N;
  const bool exists = column < shape.outer * shape.inner;
  const int64_t top = column / shape.inner * shape.n * shape.inner + column % shape.inner;
  const int64_t begin = chunk * chunks.length;
  const int64_t end = !exists ? 0 : begin + chunks.length < shape.n ? begin + chunks.length : shape.n;

  Stat stats[N];
  MXOPS_UNROLL
  for (Stat& stat : stats) stat = pass.nothing();
  if (steps == Steps::write) {
    for (int64_t c = y; exists && c < chunks.count; c += down) {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) stats[i] = merge(stats[i], chunks.stats[(column + i) * chunks.count + c]);
    }
  } else {
    for (int64_t row = begin + y; row < end; row += down) {
      const auto values = pass.template read<N>(top + row * shape.inner, {0, N});
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) stats[i] = merge(stats[i], pass.measure_one(values, i));
    }
  }
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) {
    stats[i] = fold_down_columns(stats[i], merge, across, partial);
    if (steps == Steps::measure && exists && y == 0)
      chunks.stats[(column + i) * chunks.count + chunk] = stats[i];
    stats[i] = pass.finished(stats[i]);
  }
  for (int64_t row = begin + y; steps != Steps::measure && row < end; row += down) {
    const int64_t at = top + row * shape.inner;
    pass.template write<N>(at, {0, N}, pass.template read<N>(at, {0, N}), {0, N},
                           [&](int i) { return stats[i]; });
  }
}

// Cuts `lines` rows or columns of `n` elements, and calls `start(chunks, steps)` for each launch. A block
// takes `pace` of a line's elements at a time. No thread adds up so many that rounding errors would show.
template <class Stat, class F>
void in_chunks(Stream& stream, int64_t lines, int64_t blocks, int64_t n, int64_t pace, F start) {
  const int64_t parts = std::max(parts_to_fill(kSoftmax, blocks, n, 8 * pace), ceil_div(n, 256 * pace));
  const int64_t length = ceil_div(n, parts), count = ceil_div(n, length);
  if (count == 1) return start(Chunks<Stat>{1, n, nullptr}, Steps::both);
  const Chunks<Stat> chunks{count, length, stream.scratch<Stat>(lines * count)};
  start(chunks, Steps::measure);
  start(chunks, Steps::write);
}

template <int N, class Pass>
void run_columns(Stream& stream, const Pass& pass, AxisSplit shape) {
  const int64_t lines = shape.outer * shape.inner;
  const int least_across = power_of_two_for(shape.inner / N, kWarp);
  const int down = power_of_two_for(ceil_div(shape.n, 16), kThreads / least_across), across = kThreads / down;
  const int64_t blocks = ceil_div(lines / N, across);
  in_chunks<typename Pass::Stat>(stream, lines, blocks, shape.n, down, [&](auto chunks, Steps steps) {
    launch(kSoftmax, stream, {blocks * chunks.count}, columns<Pass, N>, pass, shape, across, chunks, steps);
  });
}

template <class Pass>
void run_pass(Stream& stream, const Pass& pass, const SoftmaxProblem& problem) {
  constexpr int N = Pass::kWidth;
  const AxisSplit shape = problem.shape;
  if (shape.inner % N == 0) return run_columns<N>(stream, pass, shape);
  if (shape.inner > 1) return run_columns<1>(stream, pass, shape);

  const int64_t packs = shape.n % N ? ceil_div(shape.n + N - 1, N) : shape.n / N;
  if (packs <= kHeldPacks * kMostHolders) {
    // Eight lanes read a whole cache line at once.
    const int lanes =
        std::max(power_of_two_for(packs, 8), power_of_two_for(ceil_div(packs, kHeldPacks), kMostHolders));
    const Grid grid = lanes <= kWarp ? thread_for_each(shape.outer * lanes) : Grid{shape.outer, lanes};
    return launch(kSoftmax, stream, grid, held_rows<Pass>, pass, problem, lanes);
  }
  in_chunks<typename Pass::Stat>(
      stream, shape.outer, shape.outer, shape.n, kThreads * N / 2, [&](auto chunks, Steps steps) {
        launch(kSoftmax, stream, {shape.outer * chunks.count}, long_rows<Pass>, pass, problem, chunks, steps);
      });
}

}  // namespace
}  // namespace mxops::cuda
