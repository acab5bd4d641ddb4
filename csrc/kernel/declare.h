// A kernel is an overload of `run` for its own struct of arguments, on each instruction set and on CUDA.
#pragma once

#include "core/types.h"

namespace mxops::cpu {

enum class Isa { baseline, avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16, neon, neon_dot };

// A level that only adds dot products derives from the one below it, whose kernels it runs unless it has its
// own.
template <Isa>
struct On {};
template <>
struct On<Isa::avx_vnni> : On<Isa::avx2> {};
template <>
struct On<Isa::avx512_vnni> : On<Isa::avx512> {};
template <>
struct On<Isa::avx512_bf16> : On<Isa::avx512_vnni> {};
template <>
struct On<Isa::neon_dot> : On<Isa::neon> {};

}  // namespace mxops::cpu

namespace mxops::cuda {

class Stream;

}  // namespace mxops::cuda

// For an operator that leaves CUDA tensors to its formula.
#define MXOPS_DECLARE_CPU_KERNEL(Args)      \
  namespace cpu {                           \
  void run(On<Isa::baseline>, const Args&); \
  void run(On<Isa::avx2>, const Args&);     \
  void run(On<Isa::avx512>, const Args&);   \
  void run(On<Isa::neon>, const Args&);     \
  }                                         \
  static_assert(true)

// For one that multiplies bytes. Its file's name ends in `bytes.cpp`, and is compiled for these levels too.
#define MXOPS_DECLARE_BYTE_KERNEL(Args)        \
  namespace cpu {                              \
  void run(On<Isa::avx_vnni>, const Args&);    \
  void run(On<Isa::avx512_vnni>, const Args&); \
  void run(On<Isa::neon_dot>, const Args&);    \
  }                                            \
  MXOPS_DECLARE_CPU_KERNEL(Args)

#define MXOPS_DECLARE_KERNEL(Args) \
  namespace cuda {                 \
  void run(Stream&, const Args&);  \
  }                                \
  MXOPS_DECLARE_CPU_KERNEL(Args)
