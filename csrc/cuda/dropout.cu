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

  MXOPS_DEVICE Pack<T> read(int64_t at, Extent extent) const { return load<kPack<T>>(x, at, extent); }

  // The only place where the factor meets data. Bit i of `kept` is for element `at + i`.
  MXOPS_DEVICE void write(int64_t at, Extent extent, Pack<T> pack, uint32_t kept) const {
    store<kPack<T>>(y, at, extent, [&](int i) { return widen(pack[i]) * (kept >> i & 1 ? factor : 0); });
  }
};

// Each lane draws one word of the mask, and the warp shares them, so that the mask never reaches memory.
template <class T>
__global__ void __launch_bounds__(kThreads) drop_in_order(Scaling<T> scaling, RandomStream random) {
  constexpr int N = kPack<T>, kSteps = kWordBits / N, kInFlight = 4, kStride = kWarp * N;
  const int lane = threadIdx.x % kWarp;
  const int64_t warp_first = (thread_number() - lane) * kWordBits, first = warp_first + lane * N;
  if (warp_first >= scaling.numel) return;
  const Extent extent = Extent::first(scaling.numel - first);
  uint32_t word;
  MXOPS_UNROLL
  for (int step = 0; step < kSteps; step += kInFlight) {
    Pack<T> packs[kInFlight];
    MXOPS_UNROLL
    for (int s = 0; s < kInFlight; ++s)
      packs[s] = scaling.read(first + (step + s) * kStride, extent.after((step + s) * kStride));
    if (step == 0) word = random.word(thread_number());  // while the loads are under way
    MXOPS_UNROLL
    for (int s = 0; s < kInFlight; ++s) {
      const unsigned ahead = (step + s) * kStride, i = ahead + lane * N;
      scaling.write(first + ahead, extent.after(ahead), packs[s],
                    __shfl_sync(kAllLanes, word, i / kWordBits) >> i % kWordBits);
    }
  }
}

__global__ void draw_mask(RandomStream random, uint32_t* mask, int64_t words) {
  if (thread_number() < words) mask[thread_number()] = random.word(thread_number());
}

// For a mask that is shared along axes, or numbered in another order than memory.
template <class T, class Index>
__global__ void __launch_bounds__(kThreads)
    drop_by_mask(Scaling<T> scaling, const uint32_t* mask, const __grid_constant__ Indexer<Index> position) {
  constexpr int N = kPack<T>;
  const int64_t at = thread_number() * N;
  if (at >= scaling.numel) return;
  const Extent extent = Extent::first(scaling.numel - at);
  const Pack<T> pack = scaling.read(at, extent);
  const auto keeps = [&](Index bit) { return mask[bit / kWordBits] >> bit % kWordBits & 1; };
  uint32_t kept = 0;
  if (extent.holds_all(N) && position.stay_in_row(at, N)) {
    const Index first = position(at);
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) kept |= keeps(first + i * position.step()) << i;
  } else {
    for (int i = 0; i < N && i < extent.end; ++i) kept |= keeps(position(at + i)) << i;
  }
  scaling.write(at, extent, pack, kept);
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
    const auto start = [&]<class Index>(Index) {
      launch(kName, stream, thread_for_each(ceil_div(numel, kPack<T>)), drop_by_mask<T, Index>, scaling, mask,
             Indexer<Index>(args.mask));
    };
    visit_index(start, args.mask);
  });
}

}  // namespace mxops::cuda
