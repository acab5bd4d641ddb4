// Element types, as kernels that include no torch header see them.
#pragma once

#include <cstdint>
#include <type_traits>

// Shared code is always inlined: an out-of-line copy built for AVX2 could be linked into the baseline.
#ifdef __CUDACC__
#define MXOPS_INLINE __host__ __device__ __forceinline__
#else
#define MXOPS_INLINE inline __attribute__((always_inline))
#endif

// For loops with a fixed count, whose arrays have to stay in registers.
#if defined(__CUDA_ARCH__)
#define MXOPS_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define MXOPS_UNROLL
#else
#define MXOPS_UNROLL _Pragma("GCC unroll 16")
#endif

namespace mxops {

enum class DType { float32, float64, float16, bfloat16, int32, int64 };

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// The type that arithmetic on stored values of type T runs in.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>, float, T>;

template <class To, class From>
MXOPS_INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  __builtin_memcpy(&result, &value, sizeof(To));
  return result;
}

MXOPS_INLINE constexpr int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }
MXOPS_INLINE constexpr int64_t round_up(int64_t n, int64_t step) { return ceil_div(n, step) * step; }

// Calls `f(T{})` for the float type that `dtype` names.
template <class F>
void visit_float(DType dtype, F&& f) {
  if (dtype == DType::float32) return f(float{});
  if (dtype == DType::float64) return f(double{});
  if (dtype == DType::float16) return f(Half{});
  return f(BFloat16{});
}

// Calls `f(T{})` for the stored type, of those that are summed in S.
template <class S, class F>
inline __attribute__((always_inline)) void visit_stored(DType dtype, const F& f) {
  if constexpr (std::is_same_v<S, float>) {
    if (dtype == DType::float16) return f(Half{});
    if (dtype == DType::bfloat16) return f(BFloat16{});
  }
  f(S{});
}

template <class F>
void visit_number(DType dtype, F&& f) {
  if (dtype == DType::int32) return f(int32_t{});
  if (dtype == DType::int64) return f(int64_t{});
  return visit_float(dtype, f);
}

}  // namespace mxops
