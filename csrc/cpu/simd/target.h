// The instruction set that this translation unit is compiled for, and its vector types.
//
// The build defines MXOPS_TARGET, and MXOPS_AVX2, MXOPS_AVX512, MXOPS_NEON or MXOPS_NEON32 where they apply,
// with MXOPS_DOT on a level that adds dot products of bytes.
// Whatever depends on them lives in the namespace MXOPS_TARGET, so that the linker never mixes two sets'
// copies.
#pragma once

#include "core/types.h"
#include "kernel/declare.h"

#if defined(MXOPS_AVX2) || defined(MXOPS_AVX512)
// GCC 12 warns about the undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__SSE2__)
#include <emmintrin.h>
#define MXOPS_SSE2
#elif defined(MXOPS_NEON) || defined(MXOPS_NEON32)
// ARMv7's NEON flushes subnormal floats to zero, so there it does only the integer work.
#include <arm_neon.h>
#endif

#ifndef MXOPS_VECTOR_BYTES
#if defined(MXOPS_AVX512)
#define MXOPS_VECTOR_BYTES 64
#elif defined(MXOPS_AVX2)
#define MXOPS_VECTOR_BYTES 32
#else
#define MXOPS_VECTOR_BYTES 16
#endif
#endif

// A test may ask for another width, which the portable code then has to serve.
#if defined(MXOPS_SSE2) && MXOPS_VECTOR_BYTES != 16
#undef MXOPS_SSE2
#endif

// For loops whose helpers and lambdas must all be inlined.
#define MXOPS_HOT __attribute__((flatten))

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using Target = On<Isa::MXOPS_TARGET>;

inline constexpr int kVectorBytes = MXOPS_VECTOR_BYTES;

#if MXOPS_VECTOR_BYTES == 64 || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

// Lanes in a vector of T's accumulator type.
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);

template <class S, int Bytes>
struct VectorOf {
  typedef S type __attribute__((vector_size(Bytes)));
};

template <class S, int Lanes = kLanes<S>>
using Vec = typename VectorOf<S, Lanes * sizeof(S)>::type;

template <class V>
using Lane = std::remove_cvref_t<decltype(V{}[0])>;

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);

// The signed integer as wide as T's accumulator. Comparisons give vectors of it: -1 for true, 0 for false.
template <class T>
using IntOf = std::conditional_t<sizeof(Acc<T>) == 8, int64_t, int32_t>;

template <class T>
using Mask = Vec<IntOf<T>>;

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
