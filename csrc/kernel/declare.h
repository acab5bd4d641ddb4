// A kernel is an overload of `run` for its own struct of arguments, on each instruction set and on CUDA.
#pragma once

#include "core/types.h"

namespace mxops::cpu {

enum class Isa { baseline, avx2, avx512, neon };

template <Isa>
struct On {};

}  // namespace mxops::cpu

namespace mxops::cuda {

class Stream;

}  // namespace mxops::cuda

// For an operator that leaves CUDA tensors to torch.
#define MXOPS_DECLARE_CPU_KERNEL(Args)      \
  namespace cpu {                           \
  void run(On<Isa::baseline>, const Args&); \
  void run(On<Isa::avx2>, const Args&);     \
  void run(On<Isa::avx512>, const Args&);   \
  void run(On<Isa::neon>, const Args&);     \
  }                                         \
  static_assert(true)

#define MXOPS_DECLARE_KERNEL(Args) \
  namespace cuda {                 \
  void run(Stream&, const Args&);  \
  }                                \
  MXOPS_DECLARE_CPU_KERNEL(Args)
