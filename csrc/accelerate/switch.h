// The operators that mxops.accelerate() can replace. This is the only list of them: the tables at the foot of
// the files in this folder fill it, and Python reads it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <vector>

namespace mxops::accelerate {

// The kernel that another library had put where ours now is.
class Override {
 public:
  void find(const char* aten_name, c10::DispatchKey key);
  bool exists() const { return exists_.load(std::memory_order_relaxed); }
  // Replaces the arguments with the results. False if the library has withdrawn its kernel.
  bool call(c10::DispatchKeySet keys, c10::Stack& stack) const;

 private:
  std::atomic<bool> exists_ = false;
  std::optional<c10::SafeKernelFunction> kernel_;
};

struct KernelState {
  Override displaced;
  std::atomic<int64_t> calls = 0;  // served since the process began
};

// Under the name that users see. It may stand in for several of torch's kernels.
class Operator {
 public:
  struct Kernel {
    const char* aten_name;
    c10::DispatchKey key;
    torch::CppFunction (*function)();
    KernelState* state;
  };

  explicit Operator(const char* shown_name);

  // The caller holds the GIL, which keeps calls apart.
  void set_enabled(bool wanted);

  const char* name;
  std::vector<Kernel> kernels;
  std::atomic<bool> enabled = false;
  // One of its random draws may have to be repeated, so it stays in the dispatcher for good.
  std::atomic<bool> pinned = false;
  bool draws = false;

 private:
  void install();

  torch::Library* library_ = nullptr;  // not destroyed at exit, when the dispatcher may be gone
};

std::vector<Operator*>& operators();

// Whether the enabled operators serve CUDA tensors too.
inline std::atomic<bool> serves_cuda = false;

// The caller holds the GIL.
void set_serves_cuda(bool wanted);

}  // namespace mxops::accelerate
