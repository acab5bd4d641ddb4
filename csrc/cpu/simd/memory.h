// Loads and stores at any alignment. Half types are converted in registers, so algorithms see only Acc<T>.
#pragma once

#include "cpu/simd/convert.h"
#include "cpu/simd/shuffle.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// How many lanes an access covers. A partial one touches no memory past its `count` elements, and a
// partial store has fewer than a vector's.
struct Full {};
struct Partial {
  int count;
};

// A vector's worth of T, as it lies in memory.
template <class T>
using Stored = std::conditional_t<sizeof(T) == 2, HalfWords, Vec<Acc<T>>>;

template <class V>
MXOPS_INLINE V load_bytes(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof(V));
  return v;
}

// Copies fewer than 2 * Piece bytes, a multiple of Least, in pieces of fixed size.
template <int Piece, int Least>
MXOPS_INLINE void copy_short(void* to, const void* from, int bytes) {
  if constexpr (Piece >= Least) {
    const int step = bytes & Piece;
    if (step) __builtin_memcpy(to, from, Piece);
    copy_short<Piece / 2, Least>(static_cast<char*>(to) + step, static_cast<const char*>(from) + step, bytes);
  }
}

template <class T>
MXOPS_INLINE Stored<T> load_stored(const T* from, Full) {
  return load_bytes<Stored<T>>(from);
}

template <class T>
MXOPS_INLINE Stored<T> load_stored(const T* from, Partial part) {
#if defined(MXOPS_AVX512)
  const uint32_t mask = (1u << part.count) - 1;
  if constexpr (sizeof(T) == 2) return Stored<T>(_mm256_maskz_loadu_epi16(mask, from));
  if constexpr (sizeof(T) == 4) return Stored<T>(_mm512_maskz_loadu_epi32(mask, from));
  if constexpr (sizeof(T) == 8) return Stored<T>(_mm512_maskz_loadu_epi64(mask, from));
#elif defined(MXOPS_AVX2)
  const auto* words = reinterpret_cast<const int*>(from);
  const int whole_words = part.count * int(sizeof(T)) / 4;
  if constexpr (sizeof(T) == 2) {
    const auto pairs = _mm_maskload_epi32(words, __m128i(Vec<int32_t, 4>{0, 1, 2, 3} < whole_words));
    const auto is_last = HalfWords{1, 2, 3, 4, 5, 6, 7, 8} == uint16_t(part.count);
    return HalfWords(pairs) | (HalfWords(is_last) & from[part.count - 1].bits);
  } else {
    return Stored<T>(_mm256_maskload_epi32(words, __m256i(iota<int32_t>() < whole_words)));
  }
#else
  Stored<T> v{};
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < part.count) v[i] = load_bytes<Lane<Stored<T>>>(from + i);
  }
  return v;
#endif
}

// Lanes past a partial load are 0.
template <class T, class Extent = Full>
MXOPS_INLINE Vec<Acc<T>> load(const T* from, Extent extent = {}) {
  if constexpr (sizeof(T) == 2) {
    return to_float(T{}, load_stored(from, extent));
  } else {
    return load_stored(from, extent);
  }
}

template <class T>
MXOPS_INLINE Acc<T> load_one(const T* from) {
  if constexpr (sizeof(T) == 2) {
    return to_float(T{}, HalfWords{from->bits})[0];
  } else {
    return *from;
  }
}

template <class T, class Extent = Full>
MXOPS_INLINE void store(T* to, Vec<Acc<T>> v, Extent extent = {}) {
  Stored<T> stored;
  if constexpr (sizeof(T) == 2) {
    stored = from_float(T{}, v);
  } else {
    stored = v;
  }
  if constexpr (std::is_same_v<Extent, Full>) {
    __builtin_memcpy(to, &stored, sizeof(stored));
  } else {
#if defined(MXOPS_AVX512)
    const uint32_t mask = (1u << extent.count) - 1;
    if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi16(to, mask, __m256i(stored));
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_epi32(to, mask, __m512i(stored));
    if constexpr (sizeof(T) == 8) _mm512_mask_storeu_epi64(to, mask, __m512i(stored));
#else
    // AVX2's masked stores are slower than this on AMD.
    copy_short<sizeof(stored) / 2, sizeof(T)>(to, &stored, extent.count * sizeof(T));
#endif
  }
}

// Keeps GCC from loading a value again for each of its uses.
template <class V>
MXOPS_INLINE V in_register(V v) {
#if defined(MXOPS_AVX2) || defined(MXOPS_AVX512)
  asm("" : "+v"(v));
#endif
  return v;
}

// Keeps GCC from regrouping a chain of integer sums, which would need more registers than there are.
template <class V>
MXOPS_INLINE void keep_order([[maybe_unused]] V& v) {
#if defined(MXOPS_AVX2) || defined(MXOPS_AVX512)
  asm volatile("" : "+v"(v));
#elif defined(MXOPS_NEON)
  asm volatile("" : "+w"(v));
#endif
}

// `v` with `filler` in the lanes past the extent.
template <class V>
MXOPS_INLINE V fill_rest(V v, Full, Lane<V>) {
  return v;
}
template <class V>
MXOPS_INLINE V fill_rest(V v, Partial part, Lane<V> filler) {
  return iota<IntOf<Lane<V>>>() < part.count ? v : splat(filler);
}

// Calls `f(i, extent)` for each vector of T in [begin, end).
template <class T, class F>
MXOPS_INLINE void for_each_vector(int64_t begin, int64_t end, F f) {
  int64_t i = begin;
#pragma GCC unroll 2
  for (; i + kLanes<T> <= end; i += kLanes<T>) f(i, Full{});
  if (i < end) f(i, Partial{int(end - i)});
}

// Folds `term(i, extent)` over the vectors of [0, n) with `op`, in four chains so that none waits for itself.
template <class T, class V, class Op, class Term>
MXOPS_INLINE V fold_vectors(int64_t n, V start, Op op, Term term) {
  constexpr int kStep = kLanes<T>;
  V total = start;
  int64_t i = 0;
  if (n >= 4 * kStep) {
    V second = start, third = start, fourth = start;
    for (; i + 4 * kStep <= n; i += 4 * kStep) {
      total = op(total, term(i, Full{}));
      second = op(second, term(i + kStep, Full{}));
      third = op(third, term(i + 2 * kStep, Full{}));
      fourth = op(fourth, term(i + 3 * kStep, Full{}));
    }
    total = op(op(total, second), op(third, fourth));
  }
  for (; i + kStep <= n; i += kStep) total = op(total, term(i, Full{}));
  return i < n ? op(total, term(i, Partial{int(n - i)})) : total;
}

// The sum of all lanes of `term(i, extent)`, which must be 0 past the extent.
template <class T, class Term>
MXOPS_INLINE Acc<T> sum_vectors(int64_t n, Term term) {
  using V = Vec<Acc<T>>;
  return sum_lanes(fold_vectors<T>(n, V{}, [](V a, V b) { return a + b; }, term));
}

// A store to an address aligned to a vector, without reading the line into the cache first. Call
// `finish_streaming` before another thread may read it.
template <class T>
MXOPS_INLINE void stream(T* to, Vec<Acc<T>> v) {
#if defined(MXOPS_AVX512)
  if constexpr (sizeof(T) > 2) return _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __m512i(v));
#elif defined(MXOPS_AVX2)
  if constexpr (sizeof(T) > 2) return _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __m256i(v));
#elif defined(MXOPS_SSE2)
  if constexpr (sizeof(T) > 2) return _mm_stream_si128(reinterpret_cast<__m128i*>(to), __m128i(v));
#endif
  store(to, v);
}

MXOPS_INLINE void finish_streaming() {
#if defined(MXOPS_AVX2) || defined(MXOPS_AVX512) || defined(MXOPS_SSE2)
  _mm_sfence();
#endif
}

// Asks for the cache line `bytes` past `base`, which need not be valid memory.
MXOPS_INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// Turns `count` adjacent rows of `n` elements, at most one for each lane, into `n` vectors with a row in each
// lane. `columns` has room for `n` rounded up to whole vectors. Spare lanes repeat the last row.
template <class T>
MXOPS_INLINE void load_transposed(const T* rows, int count, int64_t n, Vec<Acc<T>>* columns) {
  for_each_vector<T>(0, n, [&](int64_t j, auto extent) {
    Vec<Acc<T>> square[kLanes<T>];
    const T* from = rows + j;
#pragma GCC unroll 16
    for (int r = 0; r < kLanes<T>; ++r, from += r < count ? n : 0) square[r] = load(from, extent);
    transpose(square);
#pragma GCC unroll 16
    for (int r = 0; r < kLanes<T>; ++r) columns[j + r] = square[r];
  });
}

// The reverse. It writes whole vectors, so up to one vector past the last of the lanes' rows is overwritten.
template <class T>
MXOPS_INLINE void store_transposed(const Vec<Acc<T>>* columns, int64_t n, T* rows) {
  // From the last square to the first, so that what spills over a row's end is written again.
  for (int64_t j = (n - 1) / kLanes<T> * kLanes<T>; j >= 0; j -= kLanes<T>) {
    Vec<Acc<T>> square[kLanes<T>];
#pragma GCC unroll 16
    for (int r = 0; r < kLanes<T>; ++r) square[r] = columns[j + r];
    transpose(square);
#pragma GCC unroll 16
    for (int r = 0; r < kLanes<T>; ++r) store(rows + r * n + j, square[r]);
  }
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
