// Radix selection: the indices of each row's best k, in the order of the row.
#pragma once

#include "cuda/reduce.cuh"
#include "cuda/topk_rows.cuh"

namespace mxops::cuda {
namespace {

constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits, kWarps = kThreads / kWarp;
static_assert(kDigits == kThreads);

template <class Bits>
constexpr int kDigitsIn = 8 * sizeof(Bits) / kDigitBits;

// The leading digits of the k-th best key, and how many keys that begin so are among the best k.
struct Cut {
  uint64_t prefix;
  int64_t wanted;
};

struct Tally {
  int64_t above, equal;

  MXOPS_DEVICE Tally operator+(Tally other) const { return {above + other.above, equal + other.equal}; }
};

// One block's stretch of a row. All of the block's threads call each function.
template <class Bits>
class Stretch {
 public:
  MXOPS_DEVICE Stretch(const Rows<Bits>& rows, int64_t row, int64_t begin, int64_t end)
      : row_(rows[row]), begin_(begin), end_(end < rows.places() ? end : rows.places()) {
    const int64_t share = round_up(ceil_div(end_ - begin_, kWarps), kWarp);
    warp_begin_ = begin_ + threadIdx.x / kWarp * share;
    warp_end_ = warp_begin_ + share < end_ ? warp_begin_ + share : end_;
  }

  // Of the keys that begin with the cut's prefix, how many go on with the digit that is this thread's number.
  MXOPS_DEVICE unsigned count_digits(Cut cut, int pass) const {
    __shared__ unsigned counts[kDigits];
    counts[threadIdx.x] = 0;
    __syncthreads();
    const int shift = (kDigitsIn<Bits> - 1 - pass) * kDigitBits;
    for_each_key(begin_ + threadIdx.x, end_, kThreads, [&](Bits key) {
      const Bits leading = key >> shift;
      if (Bits(leading >> kDigitBits) == Bits(cut.prefix)) atomicAdd(&counts[leading % kDigits], 1u);
    });
    __syncthreads();
    return counts[threadIdx.x];
  }

  // Of this warp's share.
  MXOPS_DEVICE Tally tally(Cut cut) const {
    Tally own{};
    for_each_key(warp_begin_ + threadIdx.x % kWarp, warp_end_, kWarp,
                 [&](Bits key) { own = own + Tally{key > Bits(cut.prefix), key == Bits(cut.prefix)}; });
    return fold_in_warp(own, Plus{});
  }

  // `tallies` holds those of the row's warps, of which this is number `warp`.
  MXOPS_DEVICE void collect(Cut cut, const Tally* tallies, int64_t warp, int64_t* chosen) const {
    const int lane = threadIdx.x % kWarp;
    Tally before{};
    for (int64_t w = lane; w < warp; w += kWarp) before = before + tallies[w];
    before = fold_in_warp(before, Plus{});
    if (tallies[warp].above == 0 && (tallies[warp].equal == 0 || before.equal >= cut.wanted)) return;
    for (int64_t first = warp_begin_; first < warp_end_; first += kWarp) {
      const bool exists = first + lane < warp_end_;
      const Bits key = exists ? row_.key(first + lane) : 0;
      const bool above = exists && key > Bits(cut.prefix), equal = exists && key == Bits(cut.prefix);
      const unsigned aboves = __ballot_sync(kAllLanes, above), equals = __ballot_sync(kAllLanes, equal);
      const unsigned lower = (1u << lane) - 1;
      const Tally own = before + Tally{__popc(aboves & lower), __popc(equals & lower)};
      if (above || (equal && own.equal < cut.wanted))
        chosen[own.above + (own.equal < cut.wanted ? own.equal : cut.wanted)] = row_.index(first + lane);
      before = before + Tally{__popc(aboves), __popc(equals)};
    }
  }

 private:
  template <class F>
  MXOPS_DEVICE void for_each_key(int64_t first, int64_t end, int step, F use) const {
    constexpr int kInFlight = 4;
    for (; first + (kInFlight - 1) * step < end; first += kInFlight * step) {
      Bits keys[kInFlight];
      MXOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) keys[i] = row_.key(first + i * step);
      MXOPS_UNROLL
      for (const Bits key : keys) use(key);
    }
    for (; first < end; first += step) use(row_.key(first));
  }

  const Row<Bits> row_;
  int64_t begin_, end_, warp_begin_, warp_end_;
};

// The cut with one more digit. `count` is the row's count of the digit that is this thread's number.
MXOPS_DEVICE Cut refine(Cut cut, int64_t count) {
  __shared__ int64_t totals[kWarps];
  __shared__ Cut refined;
  int64_t total = count, larger = 0;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int64_t other = from_partner(total, distance);
    if (!(threadIdx.x & distance)) larger += other;
    total += other;
  }
  if (threadIdx.x % kWarp == 0) totals[threadIdx.x / kWarp] = total;
  __syncthreads();
  for (int warp = threadIdx.x / kWarp + 1; warp < kWarps; ++warp) larger += totals[warp];
  if (larger < cut.wanted && cut.wanted <= larger + count)
    refined = {cut.prefix << kDigitBits | threadIdx.x, cut.wanted - larger};
  __syncthreads();
  return refined;
}

template <class Bits>
__global__ void __launch_bounds__(kThreads) select_in_row(Rows<Bits> rows, int64_t k, int64_t* chosen) {
  __shared__ Tally tallies[kWarps];
  const Stretch<Bits> row(rows, blockIdx.x, 0, rows.places());
  Cut cut{0, k};
  for (int pass = 0; pass < kDigitsIn<Bits>; ++pass) cut = refine(cut, row.count_digits(cut, pass));
  const Tally tally = row.tally(cut);
  if (threadIdx.x % kWarp == 0) tallies[threadIdx.x / kWarp] = tally;
  __syncthreads();
  row.collect(cut, tallies, threadIdx.x / kWarp, chosen + blockIdx.x * k);
}

// A row that is split over blocks, which meet in memory between launches.
struct Split {
  int64_t parts, length;
  unsigned long long* counts;  // (rows, passes, digits)
  Tally* tallies;              // (rows, parts, warps)
};

// The steps are one for each digit, one that tallies, and one that collects.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    select_in_part(Rows<Bits> rows, int64_t k, int64_t* chosen, Split split, int step) {
  constexpr int kPasses = kDigitsIn<Bits>;
  const int64_t row = blockIdx.x / split.parts, part = blockIdx.x % split.parts;
  const Stretch<Bits> stretch(rows, row, part * split.length, (part + 1) * split.length);
  unsigned long long* counts = split.counts + row * kPasses * kDigits + threadIdx.x;
  Tally* tallies = split.tallies + row * split.parts * kWarps;
  const int64_t warp = part * kWarps + threadIdx.x / kWarp;

  Cut cut{0, k};
  for (int pass = 0; pass < step && pass < kPasses; ++pass) cut = refine(cut, counts[pass * kDigits]);
  if (step < kPasses) {
    if (const unsigned long long count = stretch.count_digits(cut, step))
      atomicAdd(counts + step * kDigits, count);
  } else if (step == kPasses) {
    const Tally tally = stretch.tally(cut);
    if (threadIdx.x % kWarp == 0) tallies[warp] = tally;
  } else {
    stretch.collect(cut, tallies, warp, chosen + row * k);
  }
}

// Returns (rows, k) indices.
template <class Bits>
const int64_t* select_by_radix(Stream& stream, const Rows<Bits>& rows, int64_t k) {
  constexpr int kPasses = kDigitsIn<Bits>;
  const int64_t n = rows.places(), count = rows.count();
  int64_t* chosen = stream.scratch<int64_t>(count * k);
  // A block counts in 32 bits.
  const int64_t wanted = std::max(parts_to_fill(kTopK, count, n, 32 * kThreads), ceil_div(n, INT32_MAX));
  if (wanted == 1) {
    launch(kTopK, stream, {count}, select_in_row<Bits>, rows, k, chosen);
    return chosen;
  }
  const int64_t length = ceil_div(n, wanted), parts = ceil_div(n, length),
                counters = count * kPasses * kDigits;
  const Split split{parts, length,
                    zero(kTopK, stream, stream.scratch<unsigned long long>(counters), counters),
                    stream.scratch<Tally>(count * parts * kWarps)};
  for (int step = 0; step < kPasses + 2; ++step)
    launch(kTopK, stream, {count * parts}, select_in_part<Bits>, rows, k, chosen, split, step);
  return chosen;
}

}  // namespace
}  // namespace mxops::cuda
