// Broadcasting. A thread writes 16 bytes of the result.
#include "cuda/indexer.cuh"
#include "cuda/memory.cuh"
#include "kernel/broadcast.h"

namespace mxops::cuda {
namespace {

// Integers wrap around, which only unsigned ones do by the language's rules.
template <class A>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<A>, std::make_unsigned<A>, std::type_identity<A>>::type;

// These have a kernel of their own, so that the others do not pay for their registers.
constexpr bool is_costly(Binary op) { return op == Binary::power || op == Binary::hypot; }

template <class T>
MXOPS_DEVICE Pack<T> along_row(const T* operand, int64_t at, int64_t step, Extent extent) {
  if (step == 1) return load<kPack<T>>(operand, at, extent);
  Pack<T> pack{};
  pack.values[0] = operand[at];
  MXOPS_UNROLL
  for (int i = 1; i < kPack<T>; ++i)
    pack.values[i] = step && extent.holds(i) ? operand[at + i * step] : pack.values[0];
  return pack;
}

template <class T, bool Costly>
__global__ void __launch_bounds__(kThreads)
    binary(Binary op, const T* a, const T* b, T* out, const __grid_constant__ Indexer<2> offsets) {
  using A = Acc<T>;
  using W = Wrapping<A>;
  const int64_t at = thread_number() * kPack<T>;
  if (at >= offsets.numel) return;
  const Extent extent{0, offsets.numel - at};
  Pack<T> left{}, right{};
  if (offsets.packs_stay_in_rows(kPack<T>)) {
    const auto first = offsets(at);
    left = along_row(a, first.of[0], offsets.step(0), extent);
    right = along_row(b, first.of[1], offsets.step(1), extent);
  } else {
    MXOPS_UNROLL
    for (int i = 0; i < kPack<T>; ++i) {
      const auto own = offsets(extent.holds(i) ? at + i : at);
      left.values[i] = a[own.of[0]];
      right.values[i] = b[own.of[1]];
    }
  }

  const auto write = [&](auto f) {
    store<kPack<T>>(out, at, extent,
                    [&](int i) { return A(f(widen(left.values[i]), widen(right.values[i]))); });
  };
  if constexpr (Costly) {
    if (op == Binary::power) write([](A x, A y) { return std::pow(x, y); });
    if (op == Binary::hypot) write([](A x, A y) { return std::hypot(x, y); });
  } else {
    if (op == Binary::add) write([](W x, W y) { return x + y; });
    if (op == Binary::sub) write([](W x, W y) { return x - y; });
    if (op == Binary::mul) write([](W x, W y) { return x * y; });
    if (op == Binary::maximum) write([](A x, A y) { return x > y || x != x ? x : y; });
    if (op == Binary::minimum) write([](A x, A y) { return x < y || x != x ? x : y; });
    if constexpr (!std::is_integral_v<T>) {
      if (op == Binary::div) write([](A x, A y) { return x / y; });
    }
  }
}

}  // namespace

void run(Stream& stream, const Broadcast& args) {
  visit_number(args.dtype, [&]<class T>(T) {
    auto* kernel = binary<T, false>;
    if constexpr (!std::is_integral_v<T>) {
      if (is_costly(args.op)) kernel = binary<T, true>;
    }
    launch("broadcast", stream, thread_for_each(ceil_div(args.layout.numel, kPack<T>)), kernel, args.op,
           static_cast<const T*>(args.a), static_cast<const T*>(args.b), static_cast<T*>(args.out),
           Indexer<2>(args.layout));
  });
}

}  // namespace mxops::cuda
