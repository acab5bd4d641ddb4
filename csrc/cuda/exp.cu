#include "core/exp.h"
#include "cuda/lanes.cuh"
#include "cuda/memory.cuh"
#include "kernel/exp.h"

namespace mxops::cuda {
namespace {

constexpr int kInFlight = 2;

template <class T>
__global__ void __launch_bounds__(kThreads) exponentials(const T* x, T* y, int64_t numel) {
  constexpr int N = kPack<T>;
  const int64_t first = place_of<N>(0, kInFlight);
  const Extent extent = Extent::first(numel - first);
  Pack<T> packs[kInFlight];
  MXOPS_UNROLL
  for (int turn = 0; turn < kInFlight; ++turn)
    packs[turn] = load<N>(x + first, turn * kThreads * N, extent.after(turn * kThreads * N));
  MXOPS_UNROLL
  for (int turn = 0; turn < kInFlight; ++turn) {
    store<N>(y + first, turn * kThreads * N, extent.after(turn * kThreads * N), [&](int i) {
      if constexpr (sizeof(T) == 2)
        return __expf(widen(packs[turn][i]));
      else
        return core::exp<OneLane<T>>(packs[turn][i]);
    });
  }
}

}  // namespace

void run(Stream& stream, const Exp& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    launch("fast_exp", stream, thread_for_each(ceil_div(args.numel, kInFlight * kPack<T>)), exponentials<T>,
           static_cast<const T*>(args.x), static_cast<T*>(args.y), args.numel);
  });
}

}  // namespace mxops::cuda
