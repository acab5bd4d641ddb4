// Top-k: select, then put in order. Candidates stay in the order of their row, so ties go to the lower index.
#include "cuda/sort.cuh"
#include "cuda/topk_select.cuh"
#include "kernel/topk.h"

namespace mxops::cuda {
namespace {

// A warp or a block compares all pairs of up to this many candidates.
constexpr int kWarpRanks = 128, kBlockRanks = kWarpRanks * kWarps;

template <class Bits>
struct Results {
  Bits* values;
  int64_t* indices;
  int64_t k;

  MXOPS_DEVICE void write(const Rows<Bits>& rows, int64_t row, int64_t place, int64_t index) const {
    const int64_t at = rows.start(row, k) + place * rows.shape.inner;
    values[at] = rows.of(row)[index * rows.shape.inner];
    indices[at] = index;
  }
};

// Each row has `count` candidates: those in `chosen`, or without it the whole row.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    write_by_rank(Rows<Bits> rows, Results<Bits> results, const int64_t* chosen, int count, int lanes) {
  __shared__ Bits all_keys[kBlockRanks];
  Bits* keys = all_keys + threadIdx.x / lanes * lanes * (kBlockRanks / kThreads);
  const int64_t row = thread_number() / lanes;
  const int first = row < rows.count() ? threadIdx.x % lanes : count;
  const auto index = [&](int i) { return chosen ? chosen[row * count + i] : i; };
  for (int i = first; i < count; i += lanes) keys[i] = rows.key(rows.of(row), index(i));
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
  pairs.keys[i] = Bits(~rows.key(rows.of(i / k), chosen[i]));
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
  const Rows<Bits> rows{static_cast<const Bits*>(args.x), args.shape, infinity, Bits(args.largest ? 0 : -1)};
  const Results<Bits> results{static_cast<Bits*>(args.values), args.indices, args.k};
  const auto rank = [&](const int64_t* chosen, int count) {
    const int lanes = count <= kWarpRanks ? power_of_two_for(count, kWarp) : kThreads;
    launch(kTopK, stream, thread_for_each(rows.count() * lanes), write_by_rank<Bits>, rows, results, chosen,
           count, lanes);
  };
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
