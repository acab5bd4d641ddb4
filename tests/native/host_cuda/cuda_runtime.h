// Enough of the CUDA language to run csrc/cuda on the host, unchanged. Blocks run one after another, and each
// thread of a block is a fiber that runs until it has to wait.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __expf expf

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim;

struct cudaLaunchAttribute {
  int id;
  struct {
    dim3 clusterDim;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
  cudaStream_t stream;
};

namespace host_cuda {

inline std::vector<std::byte> dynamic_memory;

void run_grid(const cudaLaunchConfig_t& config, const void* kernel, const std::function<void()>& thread);

// Waits for the whole warp, and returns each lane's word.
const uint32_t* share_in_warp(unsigned mask, uint32_t word);

}  // namespace host_cuda

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096);
  if (config->gridDim.x == 0 || config->blockDim.x > 1024 || config->blockDim.x % 32)
    return cudaErrorInvalidConfiguration;
  host_cuda::dynamic_memory = std::vector(config->dynamicSmemBytes, std::byte{0x7B});
  host_cuda::run_grid(*config, reinterpret_cast<const void*>(kernel), [&] { kernel(arguments...); });
  return cudaSuccess;
}

void __syncthreads();
inline void __cluster_barrier_arrive() {}
inline void __cluster_barrier_wait() { __syncthreads(); }
unsigned __clusterSizeInBlocks();
const void* __cluster_map_shared_rank(const void* shared, unsigned rank);
inline void* dynamic_shared() { return host_cuda::dynamic_memory.data(); }

inline uint32_t __shfl_sync(unsigned mask, uint32_t word, int lane) {
  return host_cuda::share_in_warp(mask, word)[lane % 32];
}
inline uint32_t __shfl_xor_sync(unsigned mask, uint32_t word, int distance) {
  return __shfl_sync(mask, word, threadIdx.x % 32 ^ distance);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const uint32_t* votes = host_cuda::share_in_warp(mask, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }

template <class T>
T atomicAdd(T* to, std::type_identity_t<T> value) {
  return (*to += value) - value;
}

inline unsigned atomicOr(unsigned* to, unsigned bits) { return std::exchange(*to, *to | bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(unsigned(bits)); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
