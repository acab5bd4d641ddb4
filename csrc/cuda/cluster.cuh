// Clusters: blocks that run together and read each other's shared memory, from compute capability 9.0 on.
#pragma once

#include "cuda/launch.cuh"

namespace mxops::cuda {

struct BlockLimits {
  int cluster, shared_bytes;
};

// Allows a kernel all the shared memory that a block can have, and says what it may then be launched with.
template <auto Kernel>
BlockLimits unlock_limits(const char* op) {
  thread_local int known_device = -1;
  thread_local BlockLimits limits;
  int device;
  check(cudaGetDevice(&device), op);
  if (device == known_device) return limits;
  cudaFuncAttributes built;
  check(cudaFuncGetAttributes(&built, Kernel), op);
  // A new GPU may be running code that was compiled for an old one.
  limits.cluster = built.ptxVersion >= 90 && device_attribute(op, cudaDevAttrClusterLaunch) ? 8 : 1;
  limits.shared_bytes = device_attribute(op, cudaDevAttrMaxSharedMemoryPerBlockOptin) - built.sharedSizeBytes;
  check(cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limits.shared_bytes), op);
  known_device = device;
  return limits;
}

// Calls `use(theirs)` with each block's copy of the shared array `posted`, once all have written theirs.
// Every thread has to call this, and `leave_cluster` before it ends, since others may still be reading.
template <class V, class F>
MXOPS_DEVICE void visit_cluster([[maybe_unused]] const V* posted, [[maybe_unused]] F use) {
#if __CUDA_ARCH__ >= 900 || !defined(__CUDACC__)
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
  for (unsigned block = 0; block < __clusterSizeInBlocks(); ++block)
    use(static_cast<const V*>(__cluster_map_shared_rank(posted, block)));
  __cluster_barrier_arrive();
#endif
}

MXOPS_DEVICE void leave_cluster() {
#if __CUDA_ARCH__ >= 900 || !defined(__CUDACC__)
  __cluster_barrier_wait();
#endif
}

}  // namespace mxops::cuda
