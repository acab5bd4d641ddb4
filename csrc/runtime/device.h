// The step from a tensor's device to its kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "cpu/launch.h"

#ifdef MXOPS_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include "cuda/stream.h"
#endif

namespace mxops {

#ifdef MXOPS_CUDA
inline constexpr bool kHasCuda = true;

// Makes the device current, and offers torch's current stream there. Scratch memory comes from torch's
// allocator, which hands it on only to later work on the same stream.
class CurrentStream final : public cuda::Stream {
 public:
  explicit CurrentStream(at::Device device)
      : Stream(c10::cuda::getCurrentCUDAStream(device.index()).stream()), guard_(device) {}

 private:
  void* allocate(int64_t bytes) override {
    return held_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).mutable_get();
  }

  c10::DeviceGuard guard_;
  std::vector<c10::DataPtr> held_;
};

inline bool is_capturing_graph() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}
#else
inline constexpr bool kHasCuda = false;
inline bool is_capturing_graph() { return false; }
#endif

inline bool has_kernels(const at::Tensor& tensor) {
  return tensor.is_cpu() || (kHasCuda && tensor.is_cuda());
}

// Runs a kernel on the device of `like`, where all of its pointers have to lead.
template <class Args>
void launch([[maybe_unused]] const at::Tensor& like, const Args& args) {
#ifdef MXOPS_CUDA
  if (like.is_cuda()) {
    CurrentStream stream(like.device());
    return run(stream, args);  // found through `stream`, wherever it is declared
  }
#endif
  cpu::launch(args);
}

}  // namespace mxops
