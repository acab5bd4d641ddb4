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

// Pairs of 16-bit elements stay in one register. Splitting them would wait for a load as soon as it is
// issued.
template <class T, int N = kPack<T>>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  static constexpr bool kPaired = sizeof(T) == 2 && N > 1;
  std::conditional_t<kPaired, uint32_t, T> words[kPaired ? N / 2 : N];

  MXOPS_DEVICE T operator[](int i) const {
    if constexpr (kPaired) {
      return T{uint16_t(words[i / 2] >> i % 2 * 16)};
    } else {
      return words[i];
    }
  }

  // Of the elements `element(i)`.
  template <class F>
  static MXOPS_DEVICE Pack of(F element) {
    T elements[N];
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) elements[i] = element(i);
    Pack pack;
    MXOPS_UNROLL
    for (int i = 0; i < (kPaired ? N / 2 : N); ++i) {
      if constexpr (kPaired) {
        pack.words[i] =
            bit_cast<uint16_t>(elements[2 * i]) | uint32_t(bit_cast<uint16_t>(elements[2 * i + 1])) << 16;
      } else {
        pack.words[i] = elements[i];
      }
    }
    return pack;
  }

  static MXOPS_DEVICE Pack rounded(const Acc<T> (&values)[N]) {
    if constexpr (kPaired) {
      Pack pack;
      MXOPS_UNROLL
      for (int i = 0; i < N; i += 2) {
        pack.words[i / 2] = std::is_same_v<T, Half>
                                ? bit_cast<uint32_t>(__floats2half2_rn(values[i], values[i + 1]))
                                : bit_cast<uint32_t>(__floats2bfloat162_rn(values[i], values[i + 1]));
      }
      return pack;
    } else {
      return of([&](int i) { return narrow<T>(values[i]); });
    }
  }
};

template <class T, int N = kPack<T>>
MXOPS_INLINE bool is_aligned(const T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % alignof(Pack<T, N>) == 0;
}

// Which of a pack's elements exist. It may reach past both ends.
struct Extent {
  int begin, end;

  static MXOPS_DEVICE Extent first(int64_t count) {
    constexpr int kFar = 1 << 30;
    return {0, count < 0 ? 0 : count < kFar ? int(count) : kFar};
  }

  MXOPS_DEVICE bool holds(int i) const { return begin <= i && i < end; }
  MXOPS_DEVICE bool holds_all(int count) const { return begin <= 0 && count <= end; }
  MXOPS_DEVICE Extent after(int count) const { return {begin - count, end - count}; }
};

// Elements `at + i` of `base`, in one access where the address allows it. Those outside the extent are 0.
template <int N, class T>
MXOPS_DEVICE Pack<T, N> load(const T* base, int64_t at, Extent extent = {0, N}) {
  if (extent.holds_all(N) && is_aligned<T, N>(base + at))
    return *reinterpret_cast<const Pack<T, N>*>(base + at);
  if (extent.end <= 0) return {};
  return Pack<T, N>::of([&](int i) { return extent.holds(i) ? base[at + i] : T{}; });
}

// Stores `value(i)` at `at + i`. It is called for every i in order, whatever the extent.
template <int N, class T, class F>
MXOPS_DEVICE void store(T* base, int64_t at, Extent extent, F value) {
  Acc<T> values[N];
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) values[i] = value(i);
  const auto pack = Pack<T, N>::rounded(values);
  if (extent.holds_all(N) && is_aligned<T, N>(base + at)) {
    *reinterpret_cast<Pack<T, N>*>(base + at) = pack;
    return;
  }
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) {
    if (extent.holds(i)) base[at + i] = pack[i];
  }
}

// The first element of this thread's pack number `turn`, where a block takes `turns` packs for each thread.
template <int N>
MXOPS_DEVICE int64_t place_of(int turn, int turns) {
  return int64_t(blockIdx.x) * (turns * kThreads * N) + (turn * kThreads + threadIdx.x) * N;
}

}  // namespace mxops::cuda
