// The operators that mxops.accelerate() can replace. This is the only list of them: the stand_in_*.cpp files
// fill it, and Python reads it.
#pragma once

#include <torch/library.h>

#include <atomic>
#include <vector>

namespace mxops::ops::accelerate {

// Under the name that users see. It may stand in for several of torch's kernels.
class Operator {
 public:
  struct Kernel {
    const char* aten_name;
    c10::DispatchKey key;
    torch::CppFunction (*function)();
  };

  explicit Operator(const char* shown_name);

  // The caller holds the GIL, which keeps calls apart.
  void set_enabled(bool wanted);

  const char* name;
  std::vector<Kernel> kernels;
  std::atomic<int64_t> calls = 0;  // served since the process began
  std::atomic<bool> enabled = false;
  // A backward pass may have to repeat one of its random draws, so it stays in the dispatcher for good.
  std::atomic<bool> pinned = false;
  bool draws = false;

 private:
  torch::Library* library_ = nullptr;  // not destroyed at exit, when the dispatcher may be gone
};

std::vector<Operator*>& operators();

// Which calls on CUDA tensors the enabled operators serve.
enum class CudaCalls { none, measured_faster, all };
inline std::atomic<CudaCalls> cuda_calls = CudaCalls::none;

// The caller holds the GIL.
void set_cuda_calls(CudaCalls wanted);

}  // namespace mxops::ops::accelerate
