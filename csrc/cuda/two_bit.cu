#include "core/two_bit.h"
#include "cuda/memory.cuh"
#include "kernel/two_bit.h"

namespace mxops::cuda {
namespace {

constexpr int kPerByte = 4;

// A thread's values fill whole loads and whole bytes.
template <class T>
constexpr int kPerThread = kPack<T> < kPerByte ? kPerByte : kPack<T>;

template <class T>
__global__ void quantize(const T* grad, T* residual, uint8_t* packed, int64_t numel, Acc<T> threshold) {
  constexpr int N = kPerThread<T>;
  const int64_t at = thread_number() * N;
  if (at / kPerByte >= core::two_bit_bytes(numel)) return;
  const Extent extent = Extent::first(numel - at);
  const auto fresh = load<N>(grad, at, extent), held = load<N>(residual, at, extent);
  uint32_t codes = 0;
  store<N>(residual, at, extent, [&](int i) {
    const Acc<T> owed = widen(held[i]) + widen(fresh[i]);
    const bool up = owed >= threshold, down = owed <= -threshold;
    codes |= (up || down ? core::two_bit_sent_flag(i) : 0) | (up ? core::two_bit_positive_flag(i) : 0);
    return owed - (up ? threshold : down ? -threshold : 0);
  });
  MXOPS_UNROLL
  for (int byte = 0; byte < N / kPerByte; ++byte) packed[at / kPerByte + byte] = codes >> 8 * byte;
}

__global__ void dequantize(Dequantize2Bit args) {
  const int64_t at = thread_number() * kPerByte;
  if (at >= args.numel) return;
  const uint32_t codes = args.packed[thread_number()];
  store<kPerByte>(args.values, at, Extent::first(args.numel - at), [&](int i) {
    const float value = codes & core::two_bit_positive_flag(i) ? args.threshold : -args.threshold;
    return codes & core::two_bit_sent_flag(i) ? value : 0;
  });
}

}  // namespace

void run(Stream& stream, const Quantize2Bit& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    launch("quantize_2bit", stream,
           thread_for_each(core::two_bit_bytes(args.numel) * kPerByte / kPerThread<T>), quantize<T>,
           static_cast<const T*>(args.grad), static_cast<T*>(args.residual), args.packed, args.numel,
           Acc<T>(args.threshold));
  });
}

void run(Stream& stream, const Dequantize2Bit& args) {
  launch("dequantize_2bit", stream, thread_for_each(ceil_div(args.numel, kPerByte)), dequantize, args);
}

}  // namespace mxops::cuda
