// Checked launches. Grids have one dimension, and a thread finds its work with 64-bit arithmetic.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

#include "core/types.h"
#include "cuda/stream.h"

#define MXOPS_DEVICE __device__ __forceinline__
#ifdef __CUDA_ARCH__
#define MXOPS_KEEP_LOOP _Pragma("unroll 1")
#else
#define MXOPS_KEEP_LOOP
#endif

namespace mxops::cuda {

inline constexpr int kWarp = 32, kThreads = 256;

inline void check(cudaError_t status, const char* op) {
  if (status == cudaSuccess) return;
  std::string message = std::string("mxops.") + op + ": CUDA error: " + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice)
    message += ". Install mxops again with this GPU in TORCH_CUDA_ARCH_LIST";
  cudaGetLastError();  // or torch would report it again, for an operator of its own
  throw std::runtime_error(message);
}

struct Grid {
  int64_t blocks;
  int threads = kThreads;
  int shared_bytes = 0;  // for `dynamic_shared`
  int cluster = 1;
};

inline Grid thread_for_each(int64_t items) { return {ceil_div(items, kThreads)}; }

template <class... Parameters, class... Arguments>
void launch(const char* op, Stream& stream, Grid grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) check(cudaErrorInvalidConfiguration, op);
  cudaLaunchConfig_t config{};
  config.gridDim.x = grid.blocks;
  config.blockDim.x = grid.threads;
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.stream = stream.handle;
  config.dynamicSmemBytes = grid.shared_bytes;
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {unsigned(grid.cluster), 1, 1};
  config.attrs = &cluster;
  config.numAttrs = grid.cluster > 1;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), op);
}

template <class T>
T* zero(const char* op, Stream& stream, T* data, int64_t count) {
  if (count) check(cudaMemsetAsync(data, 0, count * sizeof(T), stream.handle), op);
  return data;
}

inline int device_attribute(const char* op, cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device), op);
  check(cudaDeviceGetAttribute(&value, attribute, device), op);
  return value;
}

// Into how many parts to cut each of `blocks` so that they fill the device. None is shorter than `least`.
inline int64_t parts_to_fill(const char* op, int64_t blocks, int64_t length, int64_t least) {
  const int processors = device_attribute(op, cudaDevAttrMultiProcessorCount);
  return std::max<int64_t>(1, std::min(4 * processors / blocks, length / least));
}

// The least power of two that is `n` or more, up to `most`.
inline int power_of_two_for(int64_t n, int most) {
  int power = 1;
  while (power < n && power < most) power *= 2;
  return power;
}

#ifdef __CUDACC__
MXOPS_DEVICE void* dynamic_shared() {
  extern __shared__ uint4 room[];
  return room;
}
#endif

MXOPS_DEVICE int64_t thread_number() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

}  // namespace mxops::cuda
