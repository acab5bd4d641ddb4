// Threads for kernels, from torch's pool and safe after a fork.
#pragma once

#include <pthread.h>

#include <mutex>

namespace mxops {

// Threads that an operator called here and now may use.
int usable_threads();

// One mutex for each `Owner`. A fork waits for it, so a child never finds it held by a thread that is gone.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int handlers =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

// OpenMP's workers do not exist in a forked child, and waiting for them hangs. Our own kernels know that;
// this guard also keeps the ATen operators that we call on one thread there. Elsewhere it does nothing.
class SerialAfterFork {
 public:
  SerialAfterFork();
  SerialAfterFork(const SerialAfterFork&) = delete;
  SerialAfterFork& operator=(const SerialAfterFork&) = delete;
  ~SerialAfterFork();

 private:
  int threads_before_ = 0, mkl_threads_before_ = 0;
};

}  // namespace mxops
