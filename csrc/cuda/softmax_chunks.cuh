// Long rows and columns are gone through twice. Each thread stashes what it reads in shared memory, as
// far as that reaches, so that device memory is read once. A line that is cut into chunks has a cluster of
// blocks, or else a launch for each step, which passes the chunks' statistics through memory.
#pragma once

#include "cuda/cluster.cuh"

namespace mxops::cuda {
namespace {

constexpr const char* kSoftmax = "fast_softmax";

enum class Steps { both, measure, write };

template <class Stat>
struct Chunks {
  unsigned count;
  int length;
  Steps steps;
  int stashed;  // reads of each thread
  Stat* stats;

  MXOPS_DEVICE bool are_a_cluster() const { return steps == Steps::both && count > 1; }
  MXOPS_DEVICE int64_t begin() const { return int64_t(blockIdx.x % count) * length; }
  MXOPS_DEVICE int size(int64_t n) const { return n - begin() < length ? n - begin() : length; }
};

// Makes `reads` calls of `read(turn)`, several at a time, and gives each batch to `measure(values, first
// turn)`.
template <int InFlight, class Read, class Measure>
MXOPS_DEVICE void read_and_stash(int reads, int stashed, Read read, Measure measure) {
  using Values = decltype(read(0));
  Values* stash = static_cast<Values*>(dynamic_shared()) + threadIdx.x;
  for (int first = 0; first < reads; first += InFlight) {
    Values values[InFlight];
    MXOPS_UNROLL
    for (int t = 0; t < InFlight; ++t) values[t] = read(first + t);
    MXOPS_UNROLL
    for (int t = 0; t < InFlight; ++t) {
      if (first + t < stashed) stash[(first + t) * blockDim.x] = values[t];
    }
    measure(values, first);
  }
}

// From the end, where what was not stashed is likeliest to be still in the cache.
template <class Read, class Write>
MXOPS_DEVICE void read_again(int reads, int stashed, Read read, Write write) {
  using Values = decltype(read(0));
  const Values* stash = static_cast<const Values*>(dynamic_shared()) + threadIdx.x;
  int turn = reads - 1;
  for (; turn > stashed; turn -= 2) {
    const Values last = read(turn), before = read(turn - 1);
    write(last, turn);
    write(before, turn - 1);
  }
  MXOPS_KEEP_LOOP
  for (; turn >= 0; --turn) write(turn < stashed ? stash[turn * blockDim.x] : read(turn), turn);
}

// The lines of one launch, whose blocks take `pace` of a line's `n` elements in each read.
struct Lines {
  int64_t count, blocks, n;
  int threads, pace, bytes_per_read;
  int spare = 0;  // elements by which a chunk may begin late in its first read
};

// Cuts the lines into chunks, and calls `start(grid, chunks)` for each launch.
template <class Stat, class F>
void in_chunks(Stream& stream, Lines lines, BlockLimits limits, F start) {
  // With more reads, a thread's rounding errors would show.
  constexpr int kMostReads = 256;
  // Blocks that share a processor overlap their reading and writing.
  const int roomy_bytes = limits.shared_bytes / 3 - 2048;
  const int64_t reads = ceil_div(lines.n + lines.spare, lines.pace);
  const int64_t to_fill = parts_to_fill(kSoftmax, lines.blocks, reads, 4);
  const int64_t to_stash = ceil_div(reads, std::max(1, roomy_bytes / lines.bytes_per_read));
  const bool is_one_launch = reads <= int64_t{kMostReads} * limits.cluster &&
                             (to_stash <= limits.cluster || to_fill <= 4 * limits.cluster);
  const int64_t parts = is_one_launch ? std::min<int64_t>(limits.cluster, std::max(to_fill, to_stash))
                                      : std::max(to_fill, ceil_div(reads, kMostReads));
  const int length = ceil_div(lines.n, parts), count = ceil_div(lines.n, length);
  Grid grid{lines.blocks * count, lines.threads};
  if (is_one_launch) {
    const int stashed = std::min<int64_t>(ceil_div(length + lines.spare, lines.pace),
                                          (limits.shared_bytes / 2 - 2048) / lines.bytes_per_read);
    grid.shared_bytes = stashed * lines.bytes_per_read;
    grid.cluster = count;
    return start(grid, Chunks<Stat>{unsigned(count), length, Steps::both, stashed, nullptr});
  }
  Stat* stats = stream.scratch<Stat>(lines.count * count);
  for (const Steps steps : {Steps::measure, Steps::write})
    start(grid, Chunks<Stat>{unsigned(count), length, steps, 0, stats});
}

}  // namespace
}  // namespace mxops::cuda
