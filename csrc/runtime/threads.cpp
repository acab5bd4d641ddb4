#include "runtime/threads.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <pthread.h>

#include <map>

#include "cpu/parallel.h"
#include "system/system.h"

// These are in the libraries that torch has loaded, if it has them. MKL, which has torch's matrix products
// and logarithms, keeps a thread count of its own.
extern "C" [[gnu::weak]] void omp_set_num_threads(int threads);
extern "C" [[gnu::weak]] int MKL_Set_Num_Threads_Local(int threads);

namespace mxops {
namespace {

// `at::parallel_for` is a template, which would tie this binary to its own compiler's OpenMP. An iterator's
// loop is compiled inside torch, so each of a tensor's bytes stands for a task.
at::TensorIterator& iterator_over(int64_t tasks) {
  thread_local std::map<int64_t, at::TensorIterator> made;
  if (const auto found = made.find(tasks); found != made.end()) return found->second;
  const at::Tensor bytes = at::detail::empty_cpu({tasks}, at::kByte);
  at::TensorIteratorConfig config;
  return made[tasks] =
             config.check_all_same_dtype(false).resize_outputs(false).add_owned_output(bytes).build();
}

void set_openmp_threads(int threads) {
  if (omp_set_num_threads) omp_set_num_threads(threads);
}

int exchange_mkl_threads(int threads) {
  return MKL_Set_Num_Threads_Local ? MKL_Set_Num_Threads_Local(threads) : 0;
}

bool in_forked_child = os::was_forked();
thread_local bool started_workers = false;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  in_forked_child = true;
  // Once we have started this thread's workers, torch's own operators would hang in the child too.
  if (!started_workers) return;
  set_openmp_threads(1);
  exchange_mkl_threads(1);
});

}  // namespace

int usable_threads() { return in_forked_child || at::in_parallel_region() ? 1 : at::get_num_threads(); }

int cpu::max_threads() { return usable_threads(); }

void cpu::run_parallel(int64_t count, int64_t grain, void (*body)(const void*, int64_t, int64_t),
                       const void* context) {
  const int64_t tasks = std::min<int64_t>(usable_threads(), at::divup(count, std::max<int64_t>(grain, 1)));
  if (tasks <= 1) return body(context, 0, count);
  started_workers = true;
  at::TensorIterator& iterator = iterator_over(tasks);
  const char* first = static_cast<char*>(iterator.data_ptr(0));
  const int64_t share = at::divup(count, tasks);
  const auto run = [=](char** at, const int64_t*, int64_t length, int64_t) {
    const int64_t begin = (*at - first) * share;
    if (begin < count) body(context, begin, std::min(count, begin + length * share));
  };
  iterator.for_each(at::TensorIterator::loop2d_t(run), 1);
}

SerialAfterFork::SerialAfterFork() {
  if (!in_forked_child) return;
  threads_before_ = at::get_num_threads();
  mkl_threads_before_ = exchange_mkl_threads(1);
  set_openmp_threads(1);
}

SerialAfterFork::~SerialAfterFork() {
  if (!threads_before_) return;
  set_openmp_threads(threads_before_);
  exchange_mkl_threads(mkl_threads_before_);
}

}  // namespace mxops
