// Powers of floats. The logarithm needs more digits than a float has: AVX-512 gets them from tables that it
// keeps in registers, and everything else from doubles.
#pragma once

#include "cpu/simd/convert.h"
#include "cpu/simd/exp.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

#ifdef MXOPS_AVX512
struct alignas(64) PowerTables {
  // Short enough that their products with a mantissa, less 1, are exact.
  float inverse[32];
  // -log(inverse), as a multiple of 2^-16 and the rest.
  float log_high[32], log_low[32];
  // The logarithm of the factor that rounding took from kPowersOfTwo.
  float exp_low[32];
};

// From 0.5 to 2. Only GCC can take the library's at compile time.
constexpr double constant_log(long double x) {
  const long double ratio = (x - 1) / (x + 1);
  long double sum = 0;
  for (int odd = 49; odd > 0; odd -= 2) sum = sum * ratio * ratio + 1.0L / odd;
  return 2 * ratio * sum;
}

inline constexpr PowerTables kPowerTables = [] {
  PowerTables tables{};
  for (int i = 0; i < 32; ++i) {
    tables.inverse[i] = int(64 / (1 + i / 32.0) + 0.5) / 64.0;
    const double log = -constant_log(tables.inverse[i]);
    tables.log_high[i] = int(log * 0x1p16 + 0.5) * 0x1p-16;
    tables.log_low[i] = log - tables.log_high[i];
    tables.exp_low[i] = i * core::kLn2 / 32 - constant_log(kPowersOfTwo[i]);
  }
  return tables;
}();

// The lanes that table_power covers. A larger exponent would magnify the logarithm's error too much.
MXOPS_INLINE uint32_t suits_table_power(Floats a, Floats b) {
  const __mmask16 is_normal =
      _mm512_cmplt_epu32_mask(__m512i(Words(a) - 0x00800000), _mm512_set1_epi32(0x7E800000));
  return _mm512_mask_cmp_ps_mask(is_normal, abs(b), splat(128.0f), _CMP_LE_OQ);
}

// The error before the last rounding is far below half a digit, so results that a float can hold are exact.
MXOPS_INLINE Floats table_power(Floats a, Floats b) {
  using Format = core::FloatFormat<float>;
  const auto look_up = [](const float* table, Words index) -> Floats {
    return _mm512_permutex2var_ps(_mm512_load_ps(table), __m512i(index), _mm512_load_ps(table + 16));
  };
  // a = 2^e (1 + r) / inverse, and log(a) = high + low.
  const Words nearest = Words(a) + (1 << 17), index = nearest >> 18;
  const Floats e = _mm512_maskz_getexp_ps(0xFFFF, Floats(nearest));
  const Floats mantissa = Floats(Words(a) + (0x3F800000 - (nearest & 0xFF800000)));
  const Floats r = fma(mantissa, look_up(kPowerTables.inverse, index), splat(-1.0f));
  constexpr float kLn2High = 0xB172p-16, kLn2Low = core::kLn2 - kLn2High;
  const Floats coarse = fma(e, splat(kLn2High), look_up(kPowerTables.log_high, index)), high = coarse + r;
  const Floats square = r * r;
  const Floats series =
      fma(fma(r, splat(0.2f), splat(-0.25f)), square, fma(r, splat(1.0f / 3), splat(-0.5f)));
  const Floats low =
      fma(square, series, fma(e, splat(kLn2Low), look_up(kPowerTables.log_low, index)) + (coarse - high + r));

  // b log(a) = n log(2) + x, as in TableExp.
  const Floats shifter = splat(0x1.8p18f), shifted = fma(high + low, b * float(core::kLog2E), shifter);
  const Floats n = shifted - shifter;
  const Floats x =
      fma(b, high, n * -Format::kLn2High) +
      fma(b, low, fma(n, splat(-Format::kLn2Low), look_up(kPowerTables.exp_low, Words(shifted))));
  const Floats power = look_up(kPowersOfTwo.data(), Words(shifted));
  const Floats growth = fma(fma(x, splat(1.0f / 6), splat(0.5f)), x * x, x);
  return _mm512_maskz_scalef_ps(0xFFFF, fma(power, growth, power), n);
}
#endif

// exp(b log a) in double precision, which leaves a float result within rounding of the true one.
MXOPS_INLINE Floats power_in_doubles(Floats a, Floats b) {
  using Doubles = AllLanes<double>;
  const auto half = [](Vec<double> base, Vec<double> exponent) {
    const Vec<double> log = base == 0 ? splat(-1e300) : core::log<Doubles, 7>(base);
    const core::Reduced<Doubles, 1023> reduced(min(splat(200.0), max(splat(-200.0), log * exponent)));
    return core::exp_series<Doubles, 0, 9>(reduced.remainder) * Doubles::to_exponent(reduced.shifted);
  };
  const DoublePair base = to_doubles(a), exponent = to_doubles(b);
  return from_doubles({half(base.low, exponent.low), half(base.high, exponent.high)});
}

MXOPS_INLINE Floats power_of_nonnegative(Floats a, Floats b) {
#ifdef MXOPS_AVX512
  const auto vanishes = (a == 0) & (b > 0);  // common after a ReLU
  const uint32_t covered = suits_table_power(a, b) | movemask(vanishes);
  const Floats result = vanishes ? Floats{} : table_power(a, b);
  return covered == 0xFFFF ? result : Floats(_mm512_mask_mov_ps(power_in_doubles(a, b), covered, result));
#else
  return power_in_doubles(a, b);
#endif
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
