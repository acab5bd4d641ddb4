// The exponential and the logarithm, without branches or tables.
//
// `L` describes the lanes that the maths runs on, one or many: the types `Scalar`, `Value` and `Bits`
// (unsigned, as wide as Value), and the functions `splat`, `fma`, `max` and `min` (which give their second
// argument if it is NaN) and `to_exponent`, which shifts a value's low bits into its exponent field.
#pragma once

#include "core/types.h"

namespace mxops::core {

template <class S>
struct FloatFormat;

// ln 2 comes in two parts; the first has so few bits that its product with any exponent is exact.
template <>
struct FloatFormat<float> {
  static constexpr int kMantissaBits = 23, kBias = 127;
  static constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  static constexpr float kExpReach = 104.5f;  // past it, on either side, exp is 0 or inf
};

template <>
struct FloatFormat<double> {
  static constexpr int kMantissaBits = 52, kBias = 1023;
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kExpReach = 746.0;
};

inline constexpr double kLn2 = 0.693147180559945309417;
inline constexpr double kLog2E = 1.442695040888963407360;

// What becomes of results below the smallest normal number. Arithmetic on subnormal ones can be slow.
enum class Underflow { flush, gradual };

// 1/First! + r/(First+1)! + ... up to the term in 1/Last!.
template <class L, int First, int Last>
MXOPS_INLINE typename L::Value exp_series(typename L::Value r, double coefficient = 1.0) {
  if constexpr (First == Last) {
    return L::splat(coefficient);
  } else {
    return L::fma(exp_series<L, First + 1, Last>(r, coefficient / (First + 1)), r, L::splat(coefficient));
  }
}

// exp(r) / 2^Halvings for |r| <= ln(2) / 2.
template <class L, int Halvings = 0>
MXOPS_INLINE typename L::Value exp_near_zero(typename L::Value r) {
  constexpr float kOne = 1.0f / (int64_t{1} << Halvings);
  if constexpr (sizeof(typename L::Scalar) == 8) {
    return exp_series<L, 0, 13>(r, kOne);
  } else {
    // The least largest relative error (1.1e-7) among polynomials with p(0) = 1 and a mean error of zero.
    auto p = L::fma(L::splat(kOne * 0.00823261868f), r, L::splat(kOne * 0.0418866873f));
    p = L::fma(p, r, L::splat(kOne * 0.166687161f));
    p = L::fma(p, r, L::splat(kOne * 0.499992698f));
    p = L::fma(p, r, L::splat(kOne * 0.999999225f));
    return L::fma(p, r, L::splat(kOne));
  }
}

// x = n ln 2 + remainder, with n + Offset in the low bits of `shifted`.
template <class L, int Offset>
struct Reduced {
  typename L::Value remainder, shifted;

  MXOPS_INLINE explicit Reduced(typename L::Value x) {
    using Format = FloatFormat<typename L::Scalar>;
    // A sum of this size has no fraction bits left, so adding it rounds to an integer.
    const auto shifter = L::splat(double(int64_t{3} << (Format::kMantissaBits - 1)) + Offset);
    shifted = L::fma(x, L::splat(kLog2E), shifter);
    const auto n = shifted - shifter;
    remainder = L::fma(n, L::splat(-Format::kLn2Low), L::fma(n, L::splat(-Format::kLn2High), x));
  }
};

// exp(x) for x <= 0 or NaN, in two steps that a loop may overlap.
template <class L, Underflow U = Underflow::flush>
struct PendingExp {
  using Format = FloatFormat<typename L::Scalar>;
  // The scale is this many times doubled and the series halved, so only their product can be subnormal.
  static constexpr int kLift = U == Underflow::gradual ? Format::kMantissaBits + 1 : 0;
  static constexpr int kOffset = Format::kBias + kLift;

  Reduced<L, kOffset> reduced;

  // At the floor the exponent field, and so the scale, is 0.
  MXOPS_INLINE explicit PendingExp(typename L::Value x) : reduced(L::max(L::splat(-kOffset * kLn2), x)) {}
  MXOPS_INLINE auto finish() const {
    return exp_near_zero<L, kLift>(reduced.remainder) * L::to_exponent(reduced.shifted);
  }
};

template <class L, Underflow U = Underflow::flush>
MXOPS_INLINE typename L::Value exp_nonpositive(typename L::Value x) {
  return PendingExp<L, U>(x).finish();
}

// exp(x) for any x, subnormal results included.
template <class L>
MXOPS_INLINE typename L::Value exp(typename L::Value x) {
  using Value = typename L::Value;
  using Format = FloatFormat<typename L::Scalar>;
  const auto reach = L::splat(Format::kExpReach);

  // 2^n may not be a number of this type, so it is applied in two halves.
  const Reduced<L, 2 * Format::kBias> reduced(L::min(reach, L::max(-reach, x)));
  const auto exponent = bit_cast<typename L::Bits>(reduced.shifted), half = exponent >> 1;
  return exp_near_zero<L>(reduced.remainder) * L::to_exponent(bit_cast<Value>(half)) *
         L::to_exponent(bit_cast<Value>(exponent - half));
}

// log(x) for a positive normal x; NaN for NaN and inf. The default `Terms` gives the type's full precision.
template <class L, int Terms = (sizeof(typename L::Scalar) == 8 ? 11 : 5)>
MXOPS_INLINE typename L::Value log(typename L::Value x) {
  using Value = typename L::Value;
  using Bits = typename L::Bits;
  using Format = FloatFormat<typename L::Scalar>;
  // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
  const Value one = L::splat(1.0);
  const Bits carry = bit_cast<Bits>(one) - bit_cast<Bits>(L::splat(0.70710678118654752));
  const Bits biased = (bit_cast<Bits>(x) + carry) >> Format::kMantissaBits;
  const Value m =
      bit_cast<Value>(bit_cast<Bits>(x) - (biased << Format::kMantissaBits) + bit_cast<Bits>(one));
  const Value whole = L::splat(double(int64_t{1} << Format::kMantissaBits));
  const Value n = bit_cast<Value>(biased | bit_cast<Bits>(whole)) - (whole + L::splat(Format::kBias));
  const Value s = (m - one) / (m + one), s2 = s * s;
  Value series = L::splat(2.0 / (2 * Terms - 1));
  MXOPS_UNROLL
  for (int term = Terms - 2; term >= 0; --term) series = L::fma(series, s2, L::splat(2.0 / (2 * term + 1)));
  return L::fma(n, L::splat(kLn2), s * series) + (x - x);
}

}  // namespace mxops::core
