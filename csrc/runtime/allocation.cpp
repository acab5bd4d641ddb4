#include "runtime/allocation.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>

#include <cstdlib>

#ifdef MXOPS_CUDA
#include <ATen/cuda/EmptyTensor.h>
#endif

#include "runtime/memory_reuse.h"
#include "system/system.h"

namespace mxops {
namespace {

// It holds no memory of its own, and differs from torch's allocator in two ways.
//
// It aligns a plain malloc block. glibc often cannot fit a posix_memalign block back into the hole that its
// twin just left, so a loop's results rotate through several buffers and fall out of the cache.
//
// It asks for huge pages behind large blocks, where page faults would cost more than the kernel.
class ResultAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (memory_reuse::serves(bytes)) return memory_reuse::allocator()->allocate(bytes);
    // From 32 MB on, glibc maps fresh pages for each block, so wider alignment costs only addresses.
    const uintptr_t alignment = bytes < (32 << 20) ? 64 : 2 << 20;
    void* block = bytes ? std::malloc(bytes + alignment) : nullptr;
    if (!block) return c10::GetCPUAllocator()->allocate(bytes);  // which words the error
    const uintptr_t start = (reinterpret_cast<uintptr_t>(block) + alignment) & -alignment;
    void** data = reinterpret_cast<void**>(start);
    data[-1] = block;
    if (bytes >= (4 << 20)) os::ask_for_huge_pages({start, bytes});
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, release, at::Device(at::kCPU)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    std::free(static_cast<void**>(data)[-1]);
  }
};

// An allocator that the program has installed in torch takes precedence.
c10::Allocator* result_allocator() {
  static auto* const ours = new ResultAllocator;  // never destroyed, since tensors may outlive this library
  c10::Allocator* current = c10::GetCPUAllocator();
  return current == c10::GetDefaultCPUAllocator() || current == memory_reuse::allocator() ? ours : current;
}

constexpr c10::DispatchKeySet kCpuKeys(c10::DispatchKey::CPU);

}  // namespace

bool should_bypass_cache(const at::Tensor& result, bool (*is_large)(int64_t)) {
  if (!is_large(result.nbytes()) || !result.is_cpu()) return false;
  const uintptr_t start = reinterpret_cast<uintptr_t>(result.const_data_ptr());
  const size_t page = os::page_bytes();
  return os::resident_bytes({(start + result.nbytes() / 2) & -page, page}) > 0;
}

at::Tensor new_result(at::Device device, at::IntArrayRef sizes, at::ScalarType dtype) {
#ifdef MXOPS_CUDA
  if (device.is_cuda()) return at::detail::empty_cuda(sizes, dtype, device, std::nullopt);
#endif
  if (!device.is_cpu()) return at::empty(sizes, at::device(device).dtype(dtype));
  return at::detail::empty_generic(sizes, result_allocator(), kCpuKeys, dtype, std::nullopt);
}

at::Tensor new_result(at::Device device, at::IntArrayRef sizes, at::IntArrayRef strides,
                      at::ScalarType dtype) {
#ifdef MXOPS_CUDA
  if (device.is_cuda()) return at::detail::empty_strided_cuda(sizes, strides, dtype, device);
#endif
  if (!device.is_cpu()) return at::empty_strided(sizes, strides, at::device(device).dtype(dtype));
  return at::detail::empty_strided_generic(sizes, strides, result_allocator(), kCpuKeys, dtype);
}

}  // namespace mxops
