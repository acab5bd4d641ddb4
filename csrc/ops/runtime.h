// What kernels need from torch: threads that survive a fork, and memory for results.
#pragma once

#include <ATen/core/Tensor.h>

namespace mxops {

// Threads that an operator called here and now may use.
int usable_threads();

// libgomp's workers do not exist in a forked child, and waiting for them hangs. Our own kernels know that;
// this guard also keeps the ATen operators that we call on one thread there. Elsewhere it does nothing.
class SerialAfterFork {
 public:
  SerialAfterFork();
  SerialAfterFork(const SerialAfterFork&) = delete;
  SerialAfterFork& operator=(const SerialAfterFork&) = delete;
  ~SerialAfterFork();

 private:
  int threads_before_ = 0;
};

// Asks for huge pages behind a large tensor that has not been written yet: faults cost more than the kernel.
void advise_huge_pages(const at::Tensor& fresh);

// Uninitialised CPU tensors.
at::Tensor new_result(at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor new_result(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);

}  // namespace mxops
