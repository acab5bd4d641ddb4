// Broadcasting. A thread writes 16 bytes of the result at a time.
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

constexpr int kInFlight = 2;

// Each operand has a layout of its own, in which more axes merge: a dense one needs no division.
Layout<1> layout_of(const Layout<2>& both, int operand) {
  Layout<1> own;
  for (int axis = 0; axis < both.rank; ++axis)
    own.add_outer_axis(both.size[axis], {both.stride[axis][operand]});
  return own;
}

template <class T, class Index>
struct Operand {
  const T* data;
  Indexer<Index> offset;

  MXOPS_DEVICE Pack<T> read(int64_t at, Extent extent) const {
    constexpr int N = kPack<T>;
    if (extent.end <= 0) return {};
    if (!extent.holds_all(N) || !offset.stay_in_row(at, N))
      return Pack<T>::of([&](int i) { return data[offset(Index(at) + (i < extent.end ? i : 0))]; });
    const Index first = offset(at), step = offset.step();
    if (step == 1) return load<N>(data, first);
    if (step == 0) return Pack<T>::of([only = data[first]](int) { return only; });
    return Pack<T>::of([&](int i) { return data[first + i * step]; });
  }
};

template <class T, bool Costly>
MXOPS_DEVICE void combine(Binary op, Pack<T> left, Pack<T> right, T* out, Extent extent) {
  using A = Acc<T>;
  using W = Wrapping<A>;
  A results[kPack<T>] = {};
  const auto apply = [&](auto f) {
    MXOPS_UNROLL
    for (int i = 0; i < kPack<T>; ++i) results[i] = f(widen(left[i]), widen(right[i]));
  };
  if constexpr (Costly) {
    if (op == Binary::power)
      apply([](A x, A y) { return std::pow(x, y); });
    else
      apply([](A x, A y) { return std::hypot(x, y); });
  } else {
    if (op == Binary::add)
      apply([](W x, W y) { return x + y; });
    else if (op == Binary::sub)
      apply([](W x, W y) { return x - y; });
    else if (op == Binary::mul)
      apply([](W x, W y) { return x * y; });
    else if (op == Binary::maximum)
      apply([](A x, A y) { return x > y || x != x ? x : y; });
    else if (op == Binary::minimum)
      apply([](A x, A y) { return x < y || x != x ? x : y; });
    else if constexpr (!std::is_integral_v<T>)
      apply([](A x, A y) { return x / y; });
  }
  store<kPack<T>>(out, 0, extent, [&](int i) { return results[i]; });
}

template <class T, class Index, bool Costly>
__global__ void __launch_bounds__(kThreads) binary(Binary op, const __grid_constant__ Operand<T, Index> a,
                                                   const __grid_constant__ Operand<T, Index> b, T* out) {
  constexpr int kStride = kThreads * kPack<T>;
  const int64_t first = place_of<kPack<T>>(0, kInFlight);
  const Extent extent = Extent::first(a.offset.numel - first);
  Pack<T> left[kInFlight], right[kInFlight];
  MXOPS_UNROLL
  for (int turn = 0; turn < kInFlight; ++turn)
    left[turn] = a.read(first + turn * kStride, extent.after(turn * kStride));
  MXOPS_UNROLL
  for (int turn = 0; turn < kInFlight; ++turn)
    right[turn] = b.read(first + turn * kStride, extent.after(turn * kStride));
  MXOPS_UNROLL
  for (int turn = 0; turn < kInFlight; ++turn) {
    if (extent.holds(turn * kStride))
      combine<T, Costly>(op, left[turn], right[turn], out + first + turn * kStride,
                         extent.after(turn * kStride));
  }
}

}  // namespace

void run(Stream& stream, const Broadcast& args) {
  const Layout<1> left = layout_of(args.layout, 0), right = layout_of(args.layout, 1);
  const auto start = [&]<class T, class Index>(T, Index) {
    auto* kernel = binary<T, Index, false>;
    if constexpr (!std::is_integral_v<T>) {
      if (is_costly(args.op)) kernel = binary<T, Index, true>;
    }
    launch("broadcast", stream, thread_for_each(ceil_div(left.numel, kInFlight * kPack<T>)), kernel, args.op,
           Operand<T, Index>{static_cast<const T*>(args.a), Indexer<Index>(left)},
           Operand<T, Index>{static_cast<const T*>(args.b), Indexer<Index>(right)},
           static_cast<T*>(args.out));
  };
  visit_number(args.dtype,
               [&](auto type) { visit_index([&](auto index) { start(type, index); }, left, right); });
}

}  // namespace mxops::cuda
