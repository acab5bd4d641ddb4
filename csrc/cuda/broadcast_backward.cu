// Sums a gradient back to an operand's shape. Long sums are cut into chunks, whose sums are summed again.
#include "cuda/indexer.cuh"
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/broadcast.h"

namespace mxops::cuda {
namespace {

constexpr const char* kName = "broadcast backward";

// `sharers` threads add up each chunk. They are adjacent if the terms are adjacent in memory.
struct Sharing {
  int sharers;
  bool adjacent;
  unsigned chunks;
  int64_t length;
};

using Offsets = Indexer<uint64_t>;

// Writes `out` as (chunks, results). The indexers count packs of N along the innermost axis.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    sum_chunks(const T* grad, const T* factor, Acc<T>* out, Sharing sharing,
               const __grid_constant__ Offsets results, const __grid_constant__ Offsets terms) {
  using A = Acc<T>;
  __shared__ A partial[kThreads * N];
  const int across = kThreads / sharing.sharers;
  const int sharer = sharing.adjacent ? threadIdx.x % sharing.sharers : threadIdx.x / across;
  const int64_t chunk = blockIdx.x % sharing.chunks;
  const int64_t result = int64_t(blockIdx.x / sharing.chunks) * across +
                         (sharing.adjacent ? threadIdx.x / sharing.sharers : threadIdx.x % across);
  const bool exists = result < results.numel;
  const int64_t base = exists ? results(result) : 0, stop = (chunk + 1) * sharing.length;
  const int64_t end = !exists ? 0 : stop < terms.numel ? stop : terms.numel;

  constexpr int kInFlight = N == 1 ? 8 : 4;
  A sums[N] = {};
  for (int64_t first = chunk * sharing.length + sharer; first < end; first += kInFlight * sharing.sharers) {
    Pack<T, N> grads[kInFlight] = {}, factors[kInFlight] = {};
    MXOPS_UNROLL
    for (int t = 0; t < kInFlight; ++t) {
      const int64_t term = first + t * sharing.sharers;
      if (term >= end) continue;
      const int64_t at = (base + terms(term)) * N;
      grads[t] = load<N>(grad, at);
      if (factor) factors[t] = load<N>(factor, at);
    }
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) {
      A part = 0;
      MXOPS_UNROLL
      for (int t = 0; t < kInFlight; ++t) part += widen(grads[t][i]) * (factor ? widen(factors[t][i]) : 1);
      sums[i] += part;
    }
  }
  if (sharing.adjacent) {
    MXOPS_UNROLL
    for (int i = 1; i < N; ++i) sums[0] += sums[i];
    const A sum = fold_in_group(sums[0], Plus{}, sharing.sharers, partial);
    if (exists && sharer == 0) out[chunk * results.numel + result] = sum;
    return;
  }
  fold_down_columns(sums, Plus{}, across, partial);
  if (exists && sharer == 0)
    store<N>(out, (chunk * results.numel + result) * N, {0, N}, [&](int i) { return sums[i]; });
}

template <class T>
void sum_axes(Stream& stream, const Layout<1>& layout, const T* grad, const T* factor, Acc<T>* out) {
  const int pack = layout.size[0] % kPack<T> ? 1 : kPack<T>;
  Layout<1> results, terms;  // each gives offsets in the gradient
  int64_t stride = 1;
  for (int axis = 0; axis < layout.rank; ++axis) {
    const int64_t size = layout.size[axis] / (axis ? 1 : pack);
    (layout.stride[axis][0] ? results : terms).add_outer_axis(size, {stride});
    stride *= size;
  }

  const bool adjacent = layout.stride[0][0] == 0;
  const int most = adjacent ? kThreads : kThreads / power_of_two_for(layout.size[0] / pack, kWarp);
  int sharers = power_of_two_for(ceil_div(terms.numel, adjacent ? 4 : 16), most);
  if (adjacent && sharers < kThreads) sharers = std::min(sharers, kWarp);
  const int64_t blocks = ceil_div(results.numel, kThreads / sharers);
  const int64_t parts =
      std::max(parts_to_fill(kName, blocks, terms.numel, 16 * sharers), ceil_div(terms.numel, 256 * sharers));
  const int64_t length = ceil_div(terms.numel, parts), chunks = ceil_div(terms.numel, length);

  const int64_t count = results.numel * (adjacent ? 1 : pack);
  Acc<T>* sums = chunks == 1 ? out : stream.scratch<Acc<T>>(chunks * count);
  launch(kName, stream, {blocks * chunks}, pack == 1 ? sum_chunks<T, 1> : sum_chunks<T, kPack<T>>, grad,
         factor, sums, Sharing{sharers, adjacent, unsigned(chunks), length}, Offsets(results),
         Offsets(terms));
  if (chunks == 1) return;
  Layout<1> stacked;
  stacked.add_outer_axis(count, {1});
  stacked.add_outer_axis(chunks, {0});
  sum_axes<Acc<T>>(stream, stacked, sums, nullptr, out);
}

}  // namespace

void run(Stream& stream, const BroadcastBackward& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    sum_axes(stream, args.layout, static_cast<const T*>(args.grad), static_cast<const T*>(args.factor),
             static_cast<Acc<T>*>(args.out));
  });
}

}  // namespace mxops::cuda
