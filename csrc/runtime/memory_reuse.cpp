#include "runtime/memory_reuse.h"

#include <c10/core/CPUAllocator.h>
#include <signal.h>

#include <atomic>
#include <thread>

#include "runtime/page_pool.h"
#include "runtime/threads.h"
#include "system/system.h"

namespace mxops::memory_reuse {
namespace {

constexpr size_t kLeastBytes = 128 << 10;       // malloc reuses smaller blocks well
constexpr size_t kMostBytes = size_t{1} << 46;  // rounding a larger size could overflow
constexpr size_t kHugePage = PagePool::kHugePage;

constexpr size_t kWorkspaceCap = 256 << 20;

std::atomic<size_t> cap = 0;
std::atomic<bool> is_for_workspaces = false;  // the cap is theirs alone
thread_local int workspaces = 0;
PagePool& pool = *new PagePool;  // never destroyed, since tensors may outlive this library

std::unique_lock<std::mutex> lock_pool() { return std::unique_lock(fork_safe_mutex<PagePool>()); }

// Under a limit on addresses, whatever is kept could be what another library's allocation lacks. So it could
// where the watcher cannot see them grow.
void heed_limits() {
  if (os::counts_resident_pages() && !os::limits_addresses()) return;
  pool.shrink_to(cap = 0);
  pool.unmap_vacant();
}

// A thread that runs while tensors come and go. Other libraries cannot ask for what is kept, so it gives that
// back as they grow, and all of it once the program rests. It also moves full pages onto huge ones.
class Watcher {
 public:
  // Under the lock. False if there can be no thread.
  bool wake() {
    quiet_ticks_ = 0;
    if (is_running_) return true;
    sigset_t all, before;  // signals are for the program's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      std::thread(&Watcher::run, this).detach();
      is_running_ = true;
    } catch (const std::system_error&) {
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return is_running_;
  }

 private:
  static constexpr std::chrono::milliseconds kTick{10};
  static constexpr int kTicksToRest = 1000, kHugePagesInTick = 32;

  void run() {
    const bool has_huge_pages = os::has_huge_pages_on_request();
    for (int64_t most_needed = 0;;) {
      std::this_thread::sleep_for(kTick);
      auto lock = lock_pool();
      heed_limits();
      if (!cap || ++quiet_ticks_ > kTicksToRest) {
        pool.shrink_to(0);
        pool.forget_peak();
        is_running_ = false;
        return;
      }
      make_room(most_needed);
      for (int i = 0; has_huge_pages && i < kHugePagesInTick && !pool.on_small_pages.empty(); ++i)
        settle_next(lock);
    }
  }

  static void make_room(int64_t& most_needed) {
    const auto resident = os::resident_bytes();
    if (!resident) return;
    const int64_t needed = int64_t(*resident) - int64_t(pool.kept());
    most_needed = std::max<int64_t>(most_needed, needed + (pool.most_lent_since_last_asked() - pool.lent()));
    pool.shrink_to(PagePool::with_slack(most_needed) - needed);
  }

  void settle_next(std::unique_lock<std::mutex>& lock) {
    auto& waiting = pool.on_small_pages;
    const auto next = waiting.upper_bound(last_tried_);
    last_tried_ = *(next == waiting.end() ? waiting.begin() : next);
    lock.unlock();
    const bool is_settled = os::settle_on_huge_page({last_tried_, kHugePage});
    lock.lock();
    if (is_settled) waiting.erase(last_tried_);
  }

  bool is_running_ = false;
  int quiet_ticks_ = 0;
  uintptr_t last_tried_ = 0;
};

Watcher watcher;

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
      release();
      const auto lock = lock_pool();
      pool.unmap_vacant();
    }
    return c10::GetDefaultCPUAllocator()->allocate(bytes);
  }

  c10::DeleterFnPtr raw_deleter() const override { return give_back; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void* take(size_t bytes) {
    const auto lock = lock_pool();
    if (bytes >= kHugePage) heed_limits();
    return cap && watcher.wake() ? pool.take(bytes) : nullptr;
  }

  static void give_back(void* data) {
    if (pool.may_own(data)) {
      c10::profiledCPUMemoryReporter().Delete(data);  // before another thread can get the address
      const auto lock = lock_pool();
      if (const auto range = pool.take_back(data)) return keep(*range);
    }
    c10::GetDefaultCPUAllocator()->raw_deallocate(data);
  }

  static void keep(Range range) {
    if (range.size >= kHugePage) heed_limits();
    pool.shrink_to(cap && watcher.wake() ? cap.load() : 0);
  }
};

// Parent and child share their pages from now on, and to write or move one is to copy it.
void after_fork_in_parent() {
  const auto lock = lock_pool();
  pool.on_small_pages.clear();
}

void after_fork_in_child() {
  watcher = {};
  after_fork_in_parent();
  release();
}

// It stays installed: oneDNN frees through whichever allocator is current by then. One that the program has
// installed takes precedence.
void install() {
  if (c10::GetCPUAllocator() != c10::GetDefaultCPUAllocator()) return;
  fork_safe_mutex<PagePool>();  // whose handlers have to run first
  [[maybe_unused]] static const int handlers =
      pthread_atfork(nullptr, after_fork_in_parent, after_fork_in_child);
  c10::SetCPUAllocator(allocator());
}

}  // namespace

c10::Allocator* allocator() {
  static auto* const one = new ReusingAllocator;
  return one;
}

bool serves(size_t bytes) {
  return kLeastBytes <= bytes && bytes <= kMostBytes && cap.load(std::memory_order_relaxed) &&
         (!is_for_workspaces.load(std::memory_order_relaxed) || workspaces);
}

void set_cap(size_t bytes) {
  if (bytes) install();
  const auto lock = lock_pool();
  is_for_workspaces = false;
  pool.shrink_to(cap = bytes);
  heed_limits();
  if (!cap) pool.forget_peak();
}

Workspace::Workspace() {
  ++workspaces;
  if (cap || is_for_workspaces) return;
  install();
  const auto lock = lock_pool();
  if (cap) return;
  is_for_workspaces = true, cap = kWorkspaceCap;
  heed_limits();
}

Workspace::~Workspace() { --workspaces; }

size_t kept_bytes() {
  const auto lock = lock_pool();
  return pool.kept();
}

size_t release() {
  const auto lock = lock_pool();
  const size_t bytes = pool.kept();
  pool.shrink_to(0);
  pool.forget_peak();
  return bytes;
}

}  // namespace mxops::memory_reuse
