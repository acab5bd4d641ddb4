// How softmax and its backward share a tensor among threads. Both take a statistic of each row, then rewrite
// the row with it. A `Pass` supplies the arithmetic:
//
//   Stat, Values<N>             the statistic, and N elements of each input
//   read<N>(at, extent)
//   term(values, i), kNoTerm    what an element gives to the statistic, and what a missing one does
//   nothing(), add(stat, terms) the statistic of no element, and of some more
//   merge(a, b)                 that of two sets of elements
//   fold(stats, over_threads)   that of all threads' elements
//   finished(stat)              what `write` needs to know of a whole row
//   write<N>(at, extent, values, live, finished_of_element)
//   whole_row(...)              all of that, for a row that is in registers
#pragma once

#include "cuda/indexer.cuh"
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "cuda/softmax_chunks.cuh"
#include "kernel/softmax.h"

namespace mxops::cuda {
namespace {

constexpr int kHeldPacks = 4, kMostHolders = 512;

// A stretch of a row, as packs that are aligned in memory: the first may begin before the row does.
template <int N>
struct RowPacks {
  int64_t first;
  int lead, end, live_end;  // counted from `first`

  MXOPS_DEVICE RowPacks(const SoftmaxProblem& problem, int64_t row, int64_t begin, int size) {
    const bool exists = row < problem.shape.outer;
    const int64_t start = row * problem.shape.n + begin;
    lead = unsigned(start) % N;
    first = start - lead;
    end = live_end = exists ? lead + size : 0;
    if (!problem.length || !exists) return;
    const int64_t length = problem.length[row];
    if (length < begin + size) live_end = length <= begin ? 0 : lead + int(length - begin);
  }

  MXOPS_DEVICE bool reaches(int pack) const { return pack * N < end; }
  MXOPS_DEVICE int64_t at(int pack) const { return first + pack * N; }
  MXOPS_DEVICE Extent all(int pack) const { return Extent{lead, end}.after(pack * N); }
  MXOPS_DEVICE Extent living(int pack) const { return Extent{lead, live_end}.after(pack * N); }
};

// Puts `filler` in the places outside the extent.
template <int N, class A>
MXOPS_DEVICE void fill_outside(Extent extent, A* values, A filler) {
  if (extent.holds_all(N)) return;
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) values[i] = extent.holds(i) ? values[i] : filler;
}

// A row stays in the registers of `lanes` threads: part of a warp, or the whole block.
template <class Pass>
__global__ void __launch_bounds__(kThreads, 2) held_rows(Pass pass, SoftmaxProblem problem, int lanes) {
  __shared__ typename Pass::A partial[kThreads / kWarp];
  const int lane = threadIdx.x & (lanes - 1);
  const RowPacks<Pass::kWidth> row(problem, thread_number() >> (31 - __clz(lanes)), 0, problem.shape.n);
  pass.whole_row(
      row, [&](int held) { return lane + held * lanes; },
      [lanes, room = partial](auto value, auto op) { return fold_in_group(value, op, lanes, room); });
}

template <class Pass>
__global__ void __launch_bounds__(kMostHolders, 2)
    long_rows(Pass pass, SoftmaxProblem problem, Chunks<typename Pass::Stat> chunks) {
  using A = typename Pass::A;
  using Stat = typename Pass::Stat;
  constexpr int N = Pass::kWidth, kInFlight = Pass::kInFlight;
  __shared__ A partial[kMostHolders / kWarp];
  __shared__ Stat posted;
  const int64_t index = blockIdx.x / chunks.count;
  const RowPacks<N> row(problem, index, chunks.begin(), chunks.size(problem.shape.n));
  const int reads = (unsigned(row.end + N - 1) / N + blockDim.x - 1 - threadIdx.x) / blockDim.x;
  const auto pack_of = [](int turn) { return int(turn * blockDim.x + threadIdx.x); };
  const auto read = [&](int turn) {
    return pass.template read<N>(row.at(pack_of(turn)), row.living(pack_of(turn)));
  };

  Stat stats[1] = {pass.nothing()};
  Stat& stat = stats[0];
  if (chunks.steps == Steps::write) {
    for (unsigned c = threadIdx.x; c < chunks.count; c += blockDim.x)
      stat = pass.merge(stat, chunks.stats[index * chunks.count + c]);
  } else {
    read_and_stash<kInFlight>(reads, chunks.stashed, read, [&](const auto& values, int first) {
      A terms[kInFlight * N];
      MXOPS_UNROLL
      for (int t = 0; t < kInFlight; ++t) {
        MXOPS_UNROLL
        for (int i = 0; i < N; ++i) terms[t * N + i] = pass.term(values[t], i);
        fill_outside<N>(row.living(pack_of(first + t)), terms + t * N, Pass::kNoTerm);
      }
      stat = pass.add(stat, terms);
    });
  }
  pass.fold(stats, [room = partial](A(&values)[1], auto op) {
    values[0] = fold_in_group(values[0], op, blockDim.x, room);
  });
  if (chunks.steps == Steps::measure) {
    if (threadIdx.x == 0) chunks.stats[blockIdx.x] = stat;
    return;
  }
  if (chunks.are_a_cluster()) {
    if (threadIdx.x == 0) posted = stat;
    stat = pass.nothing();
    visit_cluster(&posted, [&](const Stat* theirs) { stat = pass.merge(stat, *theirs); });
  }
  stat = pass.finished(stat);
  read_again(reads, chunks.stashed, read, [&](const auto& values, int turn) {
    const int pack = pack_of(turn);
    pass.template write<N>(row.at(pack), row.all(pack), values, row.living(pack), [&](int) { return stat; });
  });
  if (chunks.are_a_cluster()) leave_cluster();
}

// Along an inner axis. A block is `across` threads wide, and each thread has N adjacent columns.
template <class Pass, int N>
__global__ void __launch_bounds__(kThreads, 3) columns(Pass pass, AxisSplit shape, Divisor<uint64_t> inner,
                                                       int across, Chunks<typename Pass::Stat> chunks) {
  using A = typename Pass::A;
  using Stat = typename Pass::Stat;
  constexpr int kInFlight = Pass::kInFlight * (N == 1 ? 2 : 1);
  __shared__ A partial[kThreads * N];
  const int shift = 31 - __clz(across), down = kThreads >> shift;
  const int x = threadIdx.x & (across - 1), y = threadIdx.x >> shift;
  const int64_t column = (int64_t(blockIdx.x / chunks.count) * across + x) * N;
  const bool exists = column < shape.outer * shape.inner;
  const int64_t top = column + (inner.quotient(column) * (shape.n - 1) + chunks.begin() + y) * shape.inner;
  const int64_t pitch = down * shape.inner;
  const int reads = exists ? (chunks.size(shape.n) + down - 1 - y) / down : 0;
  const auto read = [&](int turn) {
    return pass.template read<N>(top + turn * pitch, {0, turn < reads ? N : 0});
  };

  Stat stats[N];
  MXOPS_UNROLL
  for (Stat& stat : stats) stat = pass.nothing();
  const auto merge_all = [&](const Stat* more) {
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) stats[i] = pass.merge(stats[i], more[i]);
  };
  const auto stats_of = [&](unsigned chunk) {
    return chunks.stats + chunk * shape.outer * shape.inner + column;
  };
  if (chunks.steps == Steps::write) {
    for (unsigned c = y; exists && c < chunks.count; c += down) merge_all(stats_of(c));
  } else {
    read_and_stash<kInFlight>(reads, chunks.stashed, read, [&](const auto& values, int first) {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) {
        A terms[kInFlight];
        MXOPS_UNROLL
        for (int t = 0; t < kInFlight; ++t)
          terms[t] = first + t < reads ? pass.term(values[t], i) : Pass::kNoTerm;
        stats[i] = pass.add(stats[i], terms);
      }
    });
  }
  pass.fold(stats, [across, room = partial](A(&values)[N], auto op) {
    fold_down_columns(values, op, across, room);
  });
  const auto post = [&](Stat* to) {
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) to[i] = stats[i];
  };
  if (chunks.steps == Steps::measure) {
    if (exists && y == 0) post(stats_of(blockIdx.x % chunks.count));
    return;
  }
  if (chunks.are_a_cluster()) {  // whose blocks are at most a warp wide
    Stat* posted = reinterpret_cast<Stat*>(partial) + x * N;
    if (y == 0) post(posted);
    MXOPS_UNROLL
    for (Stat& stat : stats) stat = pass.nothing();
    visit_cluster(posted, merge_all);
  }
  MXOPS_UNROLL
  for (Stat& stat : stats) stat = pass.finished(stat);
  read_again(reads, chunks.stashed, read, [&](const auto& values, int turn) {
    pass.template write<N>(top + turn * pitch, {0, N}, values, {0, N}, [&](int i) { return stats[i]; });
  });
  if (chunks.are_a_cluster()) leave_cluster();
}

template <int N, class Pass>
void run_columns(Stream& stream, const Pass& pass, AxisSplit shape) {
  const int64_t lines = shape.outer * shape.inner;
  const int least_across = power_of_two_for(shape.inner / N, N == 1 ? kWarp : 8);
  const int down = power_of_two_for(ceil_div(shape.n, 8), kThreads / least_across), across = kThreads / down;
  BlockLimits limits = unlock_limits<columns<Pass, N>>(kSoftmax);
  if (across > kWarp) limits.cluster = 1;
  const int bytes_per_read = kThreads * sizeof(typename Pass::template Values<N>);
  in_chunks<typename Pass::Stat>(
      stream, {lines, ceil_div(lines / N, across), shape.n, kThreads, down, bytes_per_read}, limits,
      [&](Grid grid, auto chunks) {
        launch(kSoftmax, stream, grid, columns<Pass, N>, pass, shape, Divisor<uint64_t>(shape.inner), across,
               chunks);
      });
}

template <class Pass>
void run_pass(Stream& stream, const Pass& pass, const SoftmaxProblem& problem) {
  constexpr int N = Pass::kWidth;
  const AxisSplit shape = problem.shape;
  if (shape.inner % N == 0) return run_columns<N>(stream, pass, shape);
  if (shape.inner > 1) return run_columns<1>(stream, pass, shape);

  const int64_t packs = shape.n % N ? ceil_div(shape.n + N - 1, N) : shape.n / N;
  if (packs <= kHeldPacks * kThreads) {
    // Two lanes read a whole sector of memory at once.
    const int lanes =
        std::max(power_of_two_for(packs, 2), power_of_two_for(ceil_div(packs, kHeldPacks), kThreads));
    const Grid grid = lanes <= kWarp ? thread_for_each(shape.outer * lanes) : Grid{shape.outer, lanes};
    return launch(kSoftmax, stream, grid, held_rows<Pass>, pass, problem, lanes);
  }
  const int threads = 256, bytes_per_read = threads * sizeof(typename Pass::template Values<N>);
  in_chunks<typename Pass::Stat>(
      stream, {shape.outer, shape.outer, shape.n, threads, threads * N, bytes_per_read, N - 1},
      unlock_limits<long_rows<Pass>>(kSoftmax), [&](Grid grid, auto chunks) {
        launch(kSoftmax, stream, grid, long_rows<Pass>, pass, problem, chunks);
      });
}

}  // namespace
}  // namespace mxops::cuda
