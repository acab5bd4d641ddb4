#include "kernel/dropout.h"

#include "core/dropout.h"
#include "cpu/parallel.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kTile = 1024, kTileWords = kTile / 32;
constexpr int64_t kGrain = 16;  // tiles

// The words that hold `count` mask bits from tile `tile` on, rounded up to whole vectors.
MXOPS_HOT void draw(const Dropout& args, int64_t tile, int64_t count, uint32_t* words) {
  const uint64_t threshold = core::DropoutRate(args.p).threshold;
  for (int64_t w = 0; w * 32 < count; w += kLanes<uint32_t>) {
    const uint64_t first =
        tile * kTileWords + w;  // a multiple of the lane count, so adding lanes never carries
    store(words + w,
          core::keep_bits<AllLanes<uint32_t>>(*args.seed, threshold, iota<uint32_t>() + uint32_t(first),
                                              splat(uint32_t(first >> 32))));
  }
}

// `count` bits of the mask, `step` apart from bit `at` on.
MXOPS_INLINE uint32_t bits_at(const uint32_t* mask, uint64_t at, int64_t step, int count) {
  const auto bit = [&](uint64_t i) { return mask[i / 32] >> i % 32 & 1; };
  uint32_t bits = 0;
  if (step == 0) {
    bits = -bit(at);
  } else if (step == 1) {
    bits = (mask[at / 32] | uint64_t(mask[at / 32 + 1]) << 32) >> at % 32;
  } else {
    for (int i = count - 1; i >= 0; --i) bits = 2 * bits + bit(at + i * step);
  }
  return bits & ~0u >> (32 - count);
}

// Collects the bits of `count` elements from `first` on, for a mask that is shared or in another order.
MXOPS_HOT void gather(const Layout<1>& layout, const uint32_t* mask, int64_t first, int64_t count,
                      uint32_t* words) {
  const int64_t row = layout.size[0], step = layout.stride[0][0];
  Cursor<1> cursor(layout, 1, first / row);
  int64_t column = first % row;
  uint32_t pending = 0;
  int filled = 0;
  while (count > 0) {
    const uint64_t at = cursor.offset(0) + column * step;
    int64_t take = min(count, row - column);
    if (filled == 0 && take >= 32 && step <= 1) {
      take -= take % 32;
      for (int64_t i = 0; i < take; i += 32) *words++ = bits_at(mask, at + i * step, step, 32);
    } else {
      take = min<int64_t>(take, 32 - filled);
      pending |= bits_at(mask, at, step, take) << filled;
      if ((filled += take) == 32) *words++ = std::exchange(pending, 0), filled = 0;
    }
    count -= take;
    if ((column += take) == row) {
      column = 0;
      cursor.advance();
    }
  }
  if (filled) *words = pending;
}

// The only place where the factor meets data, whatever the layout and in both directions.
template <class T>
MXOPS_HOT void apply(const T* x, T* y, int64_t count, const uint32_t* words, Acc<T> factor) {
  using Int = IntOf<T>;
  const Mask<T> lane_bits = splat<Int>(1) << iota<Int>();
  const auto scale = [&](int64_t i, Mask<T> word, Mask<T> bits, auto extent) {
    store(y + i, load(x + i, extent) * where((word & bits) == bits, splat(factor)), extent);
  };
  int64_t i = 0;
  for (; i + 32 <= count; i += 32) {
    const Mask<T> word = splat<Int>(words[i / 32]);
#pragma GCC unroll 16
    for (int j = 0; j < 32; j += kLanes<T>) scale(i + j, word, lane_bits << j, Full{});
  }
  for_each_vector<T>(i, count, [&](int64_t at, auto extent) {
    scale(at, splat<Int>(words[at / 32] >> at % 32), lane_bits, extent);
  });
}

}  // namespace

void run(Target, const Dropout& args) {
  const int64_t numel = args.mask.numel;
  const bool in_order = args.in_order();
  const int64_t stored_tiles = in_order ? 0 : ceil_div(args.mask_size, kTile);
  const Scratch<uint32_t> stored(stored_tiles * kTileWords + 1);
  stored[stored_tiles * kTileWords] = 0;  // `gather` reads one word ahead
  parallel_for(stored_tiles, kGrain, [&](int64_t begin, int64_t end) {
    draw(args, begin, (end - begin) * kTile, &stored[begin * kTileWords]);
  });
  visit_float(args.dtype, [&]<class T>(T) {
    const Acc<T> factor = core::DropoutRate(args.p).factor;
    parallel_for(ceil_div(numel, kTile), kGrain, [&](int64_t begin, int64_t end) {
      uint32_t words[kTileWords];
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t first = tile * kTile, count = min(kTile, numel - first);
        in_order ? draw(args, tile, count, words) : gather(args.mask, stored.data(), first, count, words);
        apply(static_cast<const T*>(args.x) + first, static_cast<T*>(args.y) + first, count, words, factor);
      }
    });
  });
}

}  // namespace mxops::cpu
