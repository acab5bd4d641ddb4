// The arithmetic that every layout of softmax shares. Special rows need no branch: NaN, inf - inf and 0 / 0
// spread through the sum.
#pragma once

#include <cmath>

#include "cpu/simd/exp.h"
#include "cpu/softmax/tiling.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

inline constexpr int64_t kSoftmaxGrain = 8192;

// Maxima start here, not at -inf, so that a chunk of only -inf adds 0 to its row's sum.
template <class A>
inline constexpr A kLowest = std::numeric_limits<A>::lowest();

// A program may take the logarithm of a tiny probability. The log form only sums its exponentials.
template <bool Log>
inline constexpr Underflow kUnderflow = Log ? Underflow::flush : Underflow::gradual;

// (x - top) / temperature.
template <class A>
struct Shift {
  using V = Vec<A>;
  using Group = Interleaved<V>;

  A scale;
  bool scaled;

  explicit Shift(const SoftmaxProblem& problem)
      : scale(inverse_temperature<A>(problem.temperature)), scaled(problem.temperature != 1) {}

  MXOPS_INLINE V operator()(V x, V top) const { return scaled ? (x - top) * scale : x - top; }
  MXOPS_INLINE Group operator()(Group x, V top) const {
    x = Group::of([&](int i) { return x.part[i] - top; });
    return __builtin_expect(scaled, 0) ? Group::of([&](int i) { return x.part[i] * scale; }) : x;
  }
};

// What turns exponentials (or shifted inputs, for the log form) into results.
template <bool Log, class V>
MXOPS_INLINE V normaliser(V sum) {
  if constexpr (Log) return sum == 0 ? splat<Lane<V>>(NAN) : core::log<AllLanes<Lane<V>>>(sum);
  return 1 / sum;
}

template <bool Log, class V>
MXOPS_INLINE V normalise(V v, V normaliser) {
  return Log ? v - normaliser : v * normaliser;
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
