// Threads and scratch memory for kernels. The host supplies the threads: runtime/threads.cpp, or a native
// test.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>

namespace mxops::cpu {

// How many threads `run_parallel` would use if called now.
int max_threads();

// Calls `body(context, begin, end)` on disjoint ranges that cover [0, count), and passes on any exception.
void run_parallel(int64_t count, int64_t grain, void (*body)(const void*, int64_t, int64_t),
                  const void* context);

// `grain` is the least number of items that is worth a thread.
template <class F>
void parallel_for(int64_t count, int64_t grain, const F& f) {
  void (*body)(const void*, int64_t, int64_t) =
      [](const void* context, int64_t begin, int64_t end)
          __attribute__((noinline)) { (*static_cast<const F*>(context))(begin, end); };
  if (count / 2 >= grain && count > 1) return run_parallel(count, grain, body, &f);
  if (count > 0) body(&f, 0, count);
}

// For jobs of unequal length. Each thread calls `f(next_job)` once, and `next_job(job)` gives it a number
// below `count` until it returns false.
template <class F>
void parallel_jobs(int64_t count, int64_t grain, const F& f) {
  std::atomic<size_t> next = 0;
  parallel_for(count, grain, [&](int64_t, int64_t) {
    f([&](int64_t& job) { return (job = next.fetch_add(1, std::memory_order_relaxed)) < count; });
  });
}

// The grain, in items of `cost` each, for work that is worth a thread from `worthwhile` on.
inline int64_t grain_for(int64_t worthwhile, int64_t cost) {
  return (worthwhile + cost - 1) / std::max<int64_t>(cost, 1);
}

// Whether whole items keep all threads about equally busy, so that none needs splitting.
inline bool shares_evenly(int64_t items) {
  const int threads = max_threads();
  return items >= 8 * threads || items % threads == 0;
}

// Uninitialised memory, aligned for any vector. Small amounts stay on the stack.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : data_(static_cast<T*>(uint64_t(count) * sizeof(T) <= sizeof(local_)
                                  ? local_
                                  : ::operator new(count * sizeof(T), std::align_val_t(64)))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (static_cast<void*>(data_) != local_) ::operator delete(data_, std::align_val_t(64));
  }

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  alignas(64) unsigned char local_[2048];
  T* data_;
};

}  // namespace mxops::cpu
