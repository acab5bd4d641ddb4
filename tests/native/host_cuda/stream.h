#pragma once

#include <cstdlib>
#include <vector>

#include "cuda/stream.h"

// Scratch memory is full of rubbish, and has no spare room.
class HostCudaStream final : public mxops::cuda::Stream {
 public:
  explicit HostCudaStream(bool capturing = false) : Stream(&state_), state_{capturing} {}
  ~HostCudaStream() {
    for (void* block : blocks_) std::free(block);
  }

 private:
  void* allocate(int64_t bytes) override {
    return std::memset(blocks_.emplace_back(std::malloc(bytes)), 0x7B, bytes);
  }

  HostStream state_;
  std::vector<void*> blocks_;
};
