// The seed is read on the device, so a CUDA graph draws a new mask at each replay.
#include "core/dropout.h"
#include "cuda/indexer.cuh"
#include "cuda/lanes.cuh"
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/dropout.h"

namespace mxops::cuda {
namespace {

constexpr const char* kName = "dropout";
constexpr int kWordBits = 32;

struct RandomStream {
  const int64_t* seed;
  uint64_t threshold;

  MXOPS_DEVICE uint32_t word(int64_t index) const {
    return core::keep_bits<OneLane<uint32_t>>(*seed, threshold, uint32_t(index), uint32_t(index >> 32));
  }
};

template <class T>
struct Scaling {
  const T* x;
  T* y;
  int64_t numel;
  Acc<T> factor;

  MXOPS_DEVICE Pack<T> read(int64_t at) const { return load<kPack<T>>(x, at, {0, numel - at}); }

  // The only place where the factor meets data. Bit i of `kept` is for element `at + i`.
  MXOPS_DEVICE void write(int64_t at, Pack<T> pack, uint32_t kept) const {
    store<kPack<T>>(y, at, {0, numel - at},
                    [&](int i) { return widen(pack.values[i]) * (kept >> i & 1 ? factor : 0); });
  }
};

// Each lane draws one word of the mask, and the warp shares them, so that the mask never reaches memory.
template <class T>
__global__ void __launch_bounds__(kThreads) drop_in_order(Scaling<T> scaling, RandomStream random) {
  constexpr int kSteps = kWordBits / kPack<T>, kInFlight = 4;
  const int lane = threadIdx.x % kWarp;
  const int64_t first = (thread_number() - lane) * kWordBits;
  if (first >= scaling.numel) return;
  const auto place = [&](int step) { return (step * kWarp + lane) * kPack<T>; };
  const uint32_t word = random.word(thread_number());
  for (int step = 0; step < kSteps; step += kInFlight) {
    Pack<T> packs[kInFlight];
    MXOPS_UNROLL
    for (int s = 0; s < kInFlight; ++s) packs[s] = scaling.read(first + place(step + s));
    MXOPS_UNROLL
    for (int s = 0; s < kInFlight; ++s) {
      const int i = place(step + s);
      scaling.write(first + i, packs[s], __shfl_sync(kAllLanes, word, i / kWordBits) >> i % kWordBits);
    }
  }
}

__global__ void draw_mask(RandomStream random, uint32_t* mask, int64_t words) {
  if (thread_number() < words) mask[thread_number()] = random.word(thread_number());
}

// For a mask that is shared along axes, or numbered in another order than memory.
template <class T>
__global__ void drop_by_mask(Scaling<T> scaling, const uint32_t* mask,
                             const __grid_constant__ Indexer<1> positions) {
  const int64_t at = thread_number() * kPack<T>;
  if (at >= scaling.numel) return;
  const Pack<T> pack = scaling.read(at);
  const int64_t first = positions(at).of[0];
  uint32_t kept = 0;
  for (int i = 0; i < kPack<T> && at + i < scaling.numel; ++i) {
    const uint64_t bit =
        positions.packs_stay_in_rows(kPack<T>) ? first + i * positions.step(0) : positions(at + i).of[0];
    kept |= (mask[bit / kWordBits] >> bit % kWordBits & 1) << i;
  }
  scaling.write(at, pack, kept);
}

}  // namespace

void run(Stream& stream, const Dropout& args) {
  const core::DropoutRate rate(args.p);
  const RandomStream random{args.seed, rate.threshold};
  const int64_t numel = args.mask.numel, words = ceil_div(args.mask_size, kWordBits);
  visit_float(args.dtype, [&]<class T>(T) {
    const Scaling<T> scaling{static_cast<const T*>(args.x), static_cast<T*>(args.y), numel,
                             Acc<T>(rate.factor)};
    if (args.in_order())
      return launch(kName, stream, thread_for_each(words), drop_in_order<T>, scaling, random);
    uint32_t* mask = stream.scratch<uint32_t>(words);
    launch(kName, stream, thread_for_each(words), draw_mask, random, mask, words);
    launch(kName, stream, thread_for_each(ceil_div(numel, kPack<T>)), drop_by_mask<T>, scaling, mask,
           Indexer<1>(args.mask));
  });
}

}  // namespace mxops::cuda
