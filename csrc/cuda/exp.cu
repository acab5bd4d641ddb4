#include "core/exp.h"
#include "cuda/lanes.cuh"
#include "cuda/memory.cuh"
#include "kernel/exp.h"

namespace mxops::cuda {
namespace {

template <class T>
__global__ void exponentials(const T* x, T* y, int64_t numel) {
  const int64_t at = thread_number() * kPack<T>;
  const Extent extent{0, numel - at};
  const auto pack = load<kPack<T>>(x, at, extent);
  store<kPack<T>>(y, at, extent, [&](int i) { return core::exp<OneLane<Acc<T>>>(widen(pack.values[i])); });
}

}  // namespace

void run(Stream& stream, const Exp& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    launch("fast_exp", stream, thread_for_each(ceil_div(args.numel, kPack<T>)), exponentials<T>,
           static_cast<const T*>(args.x), static_cast<T*>(args.y), args.numel);
  });
}

}  // namespace mxops::cuda
