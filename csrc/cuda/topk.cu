// Top-k: select, then put in order. Candidates stay in the order of their row, so ties go to the lower index.
#include "cuda/memory.cuh"
#include "cuda/sort.cuh"
#include "cuda/topk_select.cuh"
#include "kernel/topk.h"

namespace mxops::cuda {
namespace {

// A warp or a block compares all pairs of up to this many candidates.
constexpr int kWarpRanks = 128, kBlockRanks = kWarpRanks * kWarps;
constexpr int kMostTurns = 32, kPacksPerThread = 4;

template <class Bits>
struct Results {
  Bits* values;
  int64_t* indices;
  int64_t k;

  MXOPS_DEVICE void write(const Rows<Bits>& rows, int64_t row, int64_t place, int64_t index) const {
    const int64_t at = rows.start(row, k) + place * rows.shape.inner;
    values[at] = rows[row].x[index * rows.shape.inner];
    indices[at] = index;
  }
};

// A few of a short row, which `lanes` threads hold. Each element is one integer, its key above its place.
template <class Bits, int Held>
__global__ void __launch_bounds__(kThreads) take_in_turn(Rows<Bits> rows, Results<Bits> results, int lanes) {
  using Entry = std::conditional_t<sizeof(Bits) == 2, uint32_t, uint64_t>;
  constexpr int kPlaceBits = 8 * sizeof(Bits);
  const int64_t number = thread_number() >> (31 - __clz(lanes));
  const bool exists = number < rows.count();
  const int lane = threadIdx.x & (lanes - 1), n = rows.shape.n, k = results.k;
  const Row<Bits> row = rows[exists ? number : 0];
  Bits elements[Held];
  MXOPS_UNROLL
  for (int h = 0; h < Held; ++h)
    elements[h] = lane + h * lanes < n ? row.x[(lane + h * lanes) * row.step] : 0;
  Entry entries[Held];
  MXOPS_UNROLL
  for (int h = 0; h < Held; ++h) {
    const int after = n - lane - h * lanes;
    entries[h] = after > 0 ? Entry{row.order.key(elements[h])} << kPlaceBits | after : 0;
  }
  Entry last = 0, own = 0;
  for (int turn = 0; turn < k; ++turn) {
    // Less the last one taken, those below it wrap around, and so pass all that were taken.
    Entry best = 0;
    MXOPS_UNROLL
    for (const Entry entry : entries) best = Larger{}(entry - last, best);
    last += fold_in_warp(best, Larger{}, lanes);
    const int keeper = turn & (lanes - 1);
    if (lane == keeper) own = last;
    if (exists && lane <= keeper && (keeper == lanes - 1 || turn == k - 1))
      results.write(rows, number, turn - keeper + lane, n - Bits(own));
  }
}

// The largest key in each group of 2^shift elements. A block has a stretch of one row.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    group_maxima(Rows<Bits> rows, int shift, int64_t groups, unsigned blocks_per_row, Bits* maxima) {
  using Word = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  constexpr int N = kPack<Bits>, kStride = kThreads * N;
  const int64_t number = blockIdx.x / blocks_per_row;
  const int64_t first = int64_t(blockIdx.x % blocks_per_row) * kPacksPerThread * kStride + threadIdx.x * N;
  const Row<Bits> row = rows[number];
  const Extent extent{first == 0 ? row.lead : 0, Extent::first(row.lead + row.n - first).end};
  Pack<Bits> packs[kPacksPerThread];
  MXOPS_UNROLL
  for (int p = 0; p < kPacksPerThread; ++p)
    packs[p] = load<N>(row.x, first + p * kStride - row.lead, extent.after(p * kStride));
  const int lanes = (1 << shift) / N;
  MXOPS_UNROLL
  for (int p = 0; p < kPacksPerThread; ++p) {
    Word top = 0;
    const Extent own = extent.after(p * kStride);
    if (own.holds_all(N)) {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) top = Larger{}(Word{row.order.key(packs[p][i])}, top);
    } else {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) top = Larger{}(own.holds(i) ? Word{row.order.key(packs[p][i])} : 0, top);
    }
    top = fold_in_warp(top, Larger{}, lanes);
    const int64_t group = (first + p * kStride) >> shift;
    if ((threadIdx.x & (lanes - 1)) == 0 && group < groups) maxima[number * groups + group] = top;
  }
}

// Returns (rows, k) indices, in the order of the row. The best k elements lie in the k groups with the best
// maxima, so a long row is read once, and the passes of the selection go over a small part of it.
template <class Bits>
const int64_t* select(Stream& stream, Rows<Bits> rows, int64_t k) {
  constexpr int N = kPack<Bits>, kLeastGroup = 8, kLongRow = 2048;
  const int64_t n = rows.shape.n;
  if (rows.shape.inner > 1 || n < kLongRow || n / k < 4 * kLeastGroup)
    return select_by_radix(stream, rows, k);
  const int group = std::max(kLeastGroup, power_of_two_for(std::sqrt(n / k / 2), kWarp * N));
  const int shift = __builtin_ctz(group);
  const int64_t groups = ceil_div(n + N - 1, group),
                blocks_per_row = ceil_div(groups * group, kPacksPerThread * kThreads * N);
  Bits* maxima = stream.scratch<Bits>(rows.count() * groups);
  launch(kTopK, stream, {rows.count() * blocks_per_row}, group_maxima<Bits>, rows, shift, groups,
         blocks_per_row, maxima);
  const Rows<Bits> best{maxima, {rows.count(), groups, 1}, Order<Bits>::plain()};
  rows.groups = {groups > 8 * kLongRow ? select(stream, best, k) : select_by_radix(stream, best, k), k,
                 shift};
  return select_by_radix(stream, rows, k);
}

// Each row has `count` candidates: those in `chosen`, or without it the whole row.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    write_by_rank(Rows<Bits> rows, Results<Bits> results, const int64_t* chosen, int count, int lanes) {
  __shared__ Bits all_keys[kBlockRanks];
  Bits* keys = all_keys + threadIdx.x / lanes * lanes * (kBlockRanks / kThreads);
  const int64_t row = thread_number() / lanes;
  const int first = row < rows.count() ? threadIdx.x % lanes : count;
  const auto index = [&](int i) { return chosen ? chosen[row * count + i] : i; };
  for (int i = first; i < count; i += lanes) keys[i] = rows[row].key(index(i));
  __syncthreads();
  for (int i = first; i < count; i += lanes) {
    const Bits key = keys[i];
    int rank = 0;
    for (int j = 0; j < count; ++j) rank += j < i ? keys[j] >= key : keys[j] > key;
    if (rank < results.k) results.write(rows, row, rank, index(i));
  }
}

// `order` lists places in `chosen`. Without it they stay as they are.
template <class Bits>
__global__ void write_in_order(Rows<Bits> rows, Results<Bits> results, const int64_t* chosen,
                               const int64_t* order) {
  const int64_t i = thread_number();
  if (i < rows.count() * results.k)
    results.write(rows, i / results.k, i % results.k, chosen[order ? order[i] : i]);
}

template <class Bits>
__global__ void key_by_value(Rows<Bits> rows, const int64_t* chosen, int64_t k, Pairs pairs) {
  const int64_t i = thread_number();
  if (i >= rows.count() * k) return;
  pairs.keys[i] = Bits(~rows[i / k].key(chosen[i]));
  pairs.values[i] = i;
}

__global__ void key_by_row(Pairs pairs, int64_t count, int64_t k) {
  if (thread_number() < count) pairs.keys[thread_number()] = pairs.values[thread_number()] / k;
}

template <class Bits>
const int64_t* best_first(Stream& stream, const Rows<Bits>& rows, const int64_t* chosen, int64_t k) {
  const int64_t count = rows.count() * k;
  Pairs pairs = Pairs::scratch(stream, count);
  launch(kTopK, stream, thread_for_each(count), key_by_value<Bits>, rows, chosen, k, pairs);
  pairs = sorted(kTopK, stream, pairs, count, std::numeric_limits<Bits>::max());
  if (rows.count() == 1) return pairs.values;
  launch(kTopK, stream, thread_for_each(count), key_by_row, pairs, count, k);
  return sorted(kTopK, stream, pairs, count, rows.count() - 1).values;
}

template <class Bits>
void topk(Stream& stream, const TopK& args, Bits infinity) {
  const Rows<Bits> rows{
      static_cast<const Bits*>(args.x), args.shape, {infinity, Bits(args.largest ? 0 : -1)}};
  const Results<Bits> results{static_cast<Bits*>(args.values), args.indices, args.k};
  const auto rank = [&](const int64_t* chosen, int count) {
    const int lanes = count <= kWarpRanks ? power_of_two_for(count, kWarp) : kThreads;
    launch(kTopK, stream, thread_for_each(rows.count() * lanes), write_by_rank<Bits>, rows, results, chosen,
           count, lanes);
  };
  if constexpr (sizeof(Bits) < 8) {
    if (args.shape.n <= 32 * kWarp && args.k <= kMostTurns) {
      const bool is_tiny = args.shape.n <= 8 * kWarp;
      const int lanes = power_of_two_for(ceil_div(args.shape.n, is_tiny ? 8 : 32), kWarp);
      return launch(kTopK, stream, thread_for_each(rows.count() * lanes),
                    is_tiny ? take_in_turn<Bits, 8> : take_in_turn<Bits, 32>, rows, results, lanes);
    }
  }
  if (args.shape.n <= kWarpRanks) return rank(nullptr, args.shape.n);
  const int64_t* chosen = select(stream, rows, args.k);
  if (args.sorted && args.k <= kBlockRanks) return rank(chosen, args.k);
  const int64_t* order = args.sorted ? best_first(stream, rows, chosen, args.k) : nullptr;
  launch(kTopK, stream, thread_for_each(rows.count() * args.k), write_in_order<Bits>, rows, results, chosen,
         order);
}

}  // namespace

void run(Stream& stream, const TopK& args) {
  switch (args.dtype) {
    case DType::float16:
      return topk<uint16_t>(stream, args, 0x7C00);
    case DType::bfloat16:
      return topk<uint16_t>(stream, args, 0x7F80);
    case DType::float32:
      return topk<uint32_t>(stream, args, 0x7F800000);
    case DType::int32:
      return topk<uint32_t>(stream, args, 0);
    case DType::float64:
      return topk<uint64_t>(stream, args, 0x7FF0000000000000);
    case DType::int64:
      return topk<uint64_t>(stream, args, 0);
  }
}

}  // namespace mxops::cuda
