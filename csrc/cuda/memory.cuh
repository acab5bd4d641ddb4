// Loads and stores of 16 bytes. Half types are converted in registers, so algorithms see only Acc<T>.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/launch.cuh"

namespace mxops::cuda {

template <class T>
MXOPS_DEVICE Acc<T> widen(T value) {
  if constexpr (std::is_same_v<T, Half>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<float>(uint32_t(value.bits) << 16);
  } else {
    return value;
  }
}

template <class T>
MXOPS_DEVICE T narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, Half>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

template <class T>
inline constexpr int kPack = 16 / sizeof(T);

template <class T, int N = kPack<T>>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  T values[N];
};

template <class T, int N = kPack<T>>
MXOPS_INLINE bool is_aligned(const T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % alignof(Pack<T, N>) == 0;
}

// Which of a pack's elements exist. It may reach past both ends.
struct Extent {
  int64_t begin, end;

  MXOPS_DEVICE bool holds(int i) const { return begin <= i && i < end; }
  MXOPS_DEVICE bool holds_all(int count) const { return begin <= 0 && count <= end; }
};

// Elements `at + i` of `base`, in one access where the address allows it. Those outside the extent are 0.
template <int N, class T>
MXOPS_DEVICE Pack<T, N> load(const T* base, int64_t at, Extent extent = {0, N}) {
  if (extent.holds_all(N) && is_aligned<T, N>(base + at))
    return *reinterpret_cast<const Pack<T, N>*>(base + at);
  Pack<T, N> pack;
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) pack.values[i] = extent.holds(i) ? base[at + i] : T{};
  return pack;
}

// Stores `value(i)` at `at + i`. It is called for every i in order, whatever the extent.
template <int N, class T, class F>
MXOPS_DEVICE void store(T* base, int64_t at, Extent extent, F value) {
  Pack<T, N> pack;
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) pack.values[i] = narrow<T>(value(i));
  if (extent.holds_all(N) && is_aligned<T, N>(base + at)) {
    *reinterpret_cast<Pack<T, N>*>(base + at) = pack;
    return;
  }
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) {
    if (extent.holds(i)) base[at + i] = pack.values[i];
  }
}

}  // namespace mxops::cuda
