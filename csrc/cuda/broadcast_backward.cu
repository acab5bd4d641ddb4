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
  int64_t chunks, length;
};

// Writes `out` as (chunks, results).
template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_chunks(const T* grad, const T* factor, Acc<T>* out, Sharing sharing,
               const __grid_constant__ Indexer<1> results, const __grid_constant__ Indexer<1> terms) {
  using A = Acc<T>;
  __shared__ A partial[kThreads];
  const int across = kThreads / sharing.sharers;
  const int sharer = sharing.adjacent ? threadIdx.x % sharing.sharers : threadIdx.x / across;
  const int64_t chunk = blockIdx.x % sharing.chunks;
  const int64_t result = blockIdx.x / sharing.chunks * across +
                         (sharing.adjacent ? threadIdx.x / sharing.sharers : threadIdx.x % across);
  const bool exists = result < results.numel;
  const int64_t base = exists ? results(result).of[0] : 0, stop = (chunk + 1) * sharing.length;
  const int64_t end = !exists ? 0 : stop < terms.numel ? stop : terms.numel;

  constexpr int kInFlight = 4;
  A sum = 0;
  for (int64_t first = chunk * sharing.length + sharer; first < end; first += kInFlight * sharing.sharers) {
    A parts[kInFlight] = {};
    MXOPS_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t term = first + i * sharing.sharers;
      if (term >= end) continue;
      const int64_t at = base + terms(term).of[0];
      parts[i] = factor ? widen(grad[at]) * widen(factor[at]) : widen(grad[at]);
    }
    sum += (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }
  sum = sharing.adjacent ? fold_in_group(sum, Plus{}, sharing.sharers, partial)
                         : fold_down_columns(sum, Plus{}, across, partial);
  if (exists && sharer == 0) out[chunk * results.numel + result] = sum;
}

template <class T>
void sum_axes(Stream& stream, const Layout<1>& layout, const T* grad, const T* factor, Acc<T>* out) {
  Layout<1> results, terms;  // each gives offsets in the gradient
  int64_t stride = 1;
  for (int axis = 0; axis < layout.rank; stride *= layout.size[axis++])
    (layout.stride[axis][0] ? results : terms).add_outer_axis(layout.size[axis], {stride});

  const bool adjacent = layout.stride[0][0] == 0;
  const int most = adjacent ? kThreads : kThreads / power_of_two_for(layout.size[0], kWarp);
  int sharers = power_of_two_for(ceil_div(terms.numel, adjacent ? 4 : 16), most);
  if (adjacent && sharers < kThreads) sharers = std::min(sharers, kWarp);
  const int64_t blocks = ceil_div(results.numel, kThreads / sharers);
  const int64_t parts =
      std::max(parts_to_fill(kName, blocks, terms.numel, 16 * sharers), ceil_div(terms.numel, 256 * sharers));
  const int64_t length = ceil_div(terms.numel, parts), chunks = ceil_div(terms.numel, length);

  Acc<T>* sums = chunks == 1 ? out : stream.scratch<Acc<T>>(chunks * results.numel);
  launch(kName, stream, {blocks * chunks}, sum_chunks<T>, grad, factor, sums,
         Sharing{sharers, adjacent, chunks, length}, Indexer<1>(results), Indexer<1>(terms));
  if (chunks == 1) return;
  Layout<1> stacked;
  stacked.add_outer_axis(results.numel, {1});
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
