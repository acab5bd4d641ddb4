// Integer keys that order values as torch does, with NaN above inf.
#pragma once

#include <limits>

#include "cpu/simd/memory.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Larger keys win. Both zeros share a key, and so do all NaNs.
template <class T>
struct Order {
  using Key = IntOf<T>;
  Key flip;  // all ones to prefer small values

  MXOPS_INLINE Vec<Key> keys(Vec<Acc<T>> values) const {
    if constexpr (std::is_integral_v<T>) {
      return values ^ flip;
    } else {
      const Vec<Key> negative = values < 0;  // false for NaN and -0
      const auto infinity = Vec<Key>(splat(std::numeric_limits<Acc<T>>::infinity()));
      const Vec<Key> magnitude = min(Vec<Key>(abs(values)), infinity + 1);
      return magnitude ^ negative ^ flip;
    }
  }

  MXOPS_INLINE Key key(const T* value) const { return keys(splat(load_one(value)))[0]; }
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
