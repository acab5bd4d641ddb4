#include "ops/memory_reuse.h"

#include <c10/core/CPUAllocator.h>

#include <atomic>

#include "ops/page_pool.h"
#include "ops/runtime.h"

namespace mxops::memory_reuse {
namespace {

constexpr size_t kLeastBytes = 128 << 10;       // malloc reuses smaller blocks well
constexpr size_t kMostBytes = size_t{1} << 46;  // rounding a larger size could overflow

std::atomic<size_t> cap = 0;
PagePool& pool = *new PagePool;  // never destroyed, since tensors may outlive this library

class ReusingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (void* data = serves(bytes) ? take(bytes) : nullptr) {
      c10::profiledCPUMemoryReporter().New(data, bytes);
      return {data, data, give_back, at::Device(at::kCPU)};
    }
    try {
      return c10::GetDefaultCPUAllocator()->allocate(bytes);
    } catch (const c10::Error&) {
      if (!release()) throw;
      return allocate(bytes);
    }
  }

  c10::DeleterFnPtr raw_deleter() const override { return give_back; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void* take(size_t bytes) {
    const std::lock_guard lock(fork_safe_mutex<PagePool>());
    void* data = pool.take(bytes);
    pool.shrink_to(cap);
    return data;
  }

  static void give_back(void* data) {
    if (pool.may_own(data)) {
      c10::profiledCPUMemoryReporter().Delete(data);  // before another thread can get the address
      const std::lock_guard lock(fork_safe_mutex<PagePool>());
      if (pool.take_back(data)) return pool.shrink_to(cap);
    }
    c10::GetDefaultCPUAllocator()->raw_deallocate(data);
  }
};

}  // namespace

c10::Allocator* allocator() {
  static auto* const one = new ReusingAllocator;
  return one;
}

bool serves(size_t bytes) {
  return kLeastBytes <= bytes && bytes <= kMostBytes && cap.load(std::memory_order_relaxed);
}

void set_cap(size_t bytes) {
  // It stays installed: oneDNN frees through whichever allocator is current by then. One that the program
  // has installed takes precedence.
  if (bytes && c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
    fork_safe_mutex<PagePool>();  // whose handler has to run first in a child
    // A child would copy each kept page before writing to it, and make its parent do the same.
    [[maybe_unused]] static const int handler = pthread_atfork(nullptr, nullptr, [] { release(); });
    c10::SetCPUAllocator(allocator());
  }
  const std::lock_guard lock(fork_safe_mutex<PagePool>());
  pool.shrink_to(cap = bytes);
  if (!bytes) pool.forget_peak();
}

size_t kept_bytes() {
  const std::lock_guard lock(fork_safe_mutex<PagePool>());
  return pool.kept();
}

size_t release() {
  const std::lock_guard lock(fork_safe_mutex<PagePool>());
  const size_t bytes = pool.kept();
  pool.shrink_to(0);
  pool.forget_peak();
  return bytes;
}

}  // namespace mxops::memory_reuse
