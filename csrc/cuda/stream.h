// What CUDA kernels need from their caller: runtime/device.h, or a native test.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace mxops::cuda {

// It lives for one call of `run`, and its device is the current one.
class Stream {
 public:
  explicit Stream(cudaStream_t stream) : handle(stream) {}

  const cudaStream_t handle;

  // Uninitialised device memory, aligned for any load, that work queued during this call may use.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }

 protected:
  ~Stream() = default;
  virtual void* allocate(int64_t bytes) = 0;
};

}  // namespace mxops::cuda
