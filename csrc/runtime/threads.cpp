#include "runtime/threads.h"

#include <ATen/Parallel.h>
#include <omp.h>
#include <pthread.h>

#include <fstream>
#include <sstream>

#include "cpu/parallel.h"

// MKL, which has torch's matrix products and logarithms, keeps a thread count of its own. Not every torch has
// it.
extern "C" [[gnu::weak]] int MKL_Set_Num_Threads_Local(int threads);

namespace mxops {
namespace {

// Whether this process was forked before mxops was loaded, and has not called exec since.
bool was_forked() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  constexpr unsigned kForkedWithoutExec = 0x40;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

int exchange_mkl_threads(int threads) {
  return MKL_Set_Num_Threads_Local ? MKL_Set_Num_Threads_Local(threads) : 0;
}

bool in_forked_child = was_forked();
thread_local bool started_workers = false;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  in_forked_child = true;
  // Once we have started this thread's workers, torch's own operators would hang in the child too.
  if (!started_workers) return;
  omp_set_num_threads(1);
  exchange_mkl_threads(1);
});

}  // namespace

int usable_threads() { return in_forked_child || at::in_parallel_region() ? 1 : at::get_num_threads(); }

int cpu::max_threads() { return usable_threads(); }

void cpu::run_parallel(int64_t count, int64_t grain, void (*body)(const void*, int64_t, int64_t),
                       const void* context) {
  if (usable_threads() == 1) return body(context, 0, count);
  started_workers = true;
  at::parallel_for(0, count, grain, [=](int64_t begin, int64_t end) { body(context, begin, end); });
}

SerialAfterFork::SerialAfterFork() {
  if (!in_forked_child) return;
  threads_before_ = at::get_num_threads();
  mkl_threads_before_ = exchange_mkl_threads(1);
  omp_set_num_threads(1);
}

SerialAfterFork::~SerialAfterFork() {
  if (!threads_before_) return;
  omp_set_num_threads(threads_before_);
  exchange_mkl_threads(mkl_threads_before_);
}

}  // namespace mxops
