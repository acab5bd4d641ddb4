// Runs a grid. A warp goes as far as it can before the next one starts, so a missing barrier shows in one
// order or another. THREAD_ORDER is forward, reverse or shuffled. KERNEL_LOG names a file for the addresses
// of the kernels that ran.
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

dim3 threadIdx, blockIdx, blockDim;

// Saves this stack's place in `from` and goes on with another. swapcontext would make a system call each
// time.
extern "C" void switch_stack(void** from, void* to);
asm(R"(
  .text
switch_stack:
  .irp saved, rbp, rbx, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbx, rbp
  pop %\saved
  .endr
  pop %rdi
  jmp *%rdi
)");

namespace host_cuda {
namespace {

constexpr int kWarp = 32, kMostThreads = 1024, kStackWords = 8192 + 24;

enum class State { at_warp_step, at_barrier, finished };

struct Fiber {
  void* place;
  State state;
  unsigned steps;
};

Fiber fibers[kMostThreads];
alignas(16) void* stacks[kMostThreads][kStackWords];
// Two sets, since a lane may post its next word before the others have read this one.
uint32_t posted[2][kMostThreads];
void* scheduler;
const std::function<void()>* body;

// A cluster's blocks cannot run together here. So the grid runs twice, and the second time each block finds
// what the others had in shared memory the first time.
unsigned cluster_size;
std::map<std::pair<unsigned, const void*>, std::array<char, 64>> seen_in_shared;

void require(bool condition, const char* fault) {
  if (condition) return;
  std::printf("block %u: %s\n", blockIdx.x, fault);
  std::fflush(stdout);
  std::_Exit(1);
}

void wait(State state) {
  fibers[threadIdx.x].state = state;
  switch_stack(&fibers[threadIdx.x].place, scheduler);
}

void fiber_main() {
  for (;;) (*body)(), wait(State::finished);
}

std::vector<unsigned> in_order(unsigned count) {
  static const std::string order = std::getenv("THREAD_ORDER") ?: "forward";
  static std::mt19937 random;
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == "reverse") std::reverse(numbers.begin(), numbers.end());
  if (order == "shuffled") std::shuffle(numbers.begin(), numbers.end(), random);
  return numbers;
}

// Until it ends or reaches a barrier.
State run_warp(unsigned warp) {
  const Fiber* first = fibers + warp * kWarp;
  const std::vector<unsigned> lanes = in_order(kWarp);
  do {
    for (const unsigned lane : lanes) {
      threadIdx.x = warp * kWarp + lane;
      switch_stack(&scheduler, fibers[threadIdx.x].place);
    }
    for (const unsigned lane : lanes)
      require(first[lane].state == first->state, "a lane missed a shuffle or a barrier");
  } while (first->state == State::at_warp_step);
  return first->state;
}

void run_block() {
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    fibers[thread].steps = 0;
    if (fibers[thread].place) continue;
    void** top = stacks[thread] + kStackWords;
    top[-2] = reinterpret_cast<void*>(fiber_main);
    fibers[thread].place = top - 8;
  }
  for (unsigned finished = 0; finished == 0;) {
    for (const unsigned warp : in_order(blockDim.x / kWarp)) finished += run_warp(warp) == State::finished;
    require(finished % (blockDim.x / kWarp) == 0, "a warp missed a barrier");
  }
}

void log_once(const void* kernel) {
  static std::set<const void*> seen;
  static std::FILE* log = std::getenv("KERNEL_LOG") ? std::fopen(std::getenv("KERNEL_LOG"), "a") : nullptr;
  if (log && seen.insert(kernel).second) std::fprintf(log, "%016zx\n", size_t(kernel));
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const void* kernel, const std::function<void()>& thread) {
  log_once(kernel);
  body = &thread;
  blockDim = config.blockDim;
  cluster_size = config.numAttrs ? config.attrs->val.clusterDim.x : 1;
  require(cluster_size <= 8 && config.gridDim.x % cluster_size == 0, "the grid is not made of clusters");
  seen_in_shared.clear();
  for (int runs = cluster_size > 1 ? 2 : 1; runs > 0; --runs) {
    for (const unsigned block : in_order(config.gridDim.x)) {
      blockIdx.x = block;
      run_block();
    }
  }
}

const uint32_t* share_in_warp(unsigned mask, uint32_t word) {
  require(mask == 0xFFFFFFFFu, "only whole warps are supported");
  uint32_t* words = posted[fibers[threadIdx.x].steps++ % 2];
  words[threadIdx.x] = word;
  wait(State::at_warp_step);
  return words + threadIdx.x / kWarp * kWarp;
}

}  // namespace host_cuda

void __syncthreads() { host_cuda::wait(host_cuda::State::at_barrier); }

unsigned __clusterSizeInBlocks() { return host_cuda::cluster_size; }

const void* __cluster_map_shared_rank(const void* shared, unsigned rank) {
  auto& seen = host_cuda::seen_in_shared;
  auto& own = seen[{blockIdx.x, shared}];
  for (size_t i = 0; i < own.size(); ++i) own[i] = static_cast<const volatile char*>(shared)[i];
  return seen[{blockIdx.x - blockIdx.x % host_cuda::cluster_size + rank, shared}].data();
}
