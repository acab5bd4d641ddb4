#include "cpu/dropout.h"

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
          core::keep_bits<AllLanes<uint32_t>>(args.seed, threshold, iota<uint32_t>() + uint32_t(first),
                                              splat(uint32_t(first >> 32))));
  }
}

// Collects the bits of `count` elements from `first` on, for a mask that is shared or in another order.
void gather(const Layout<1>& layout, const uint32_t* mask, int64_t first, int64_t count, uint32_t* words) {
  const int64_t row = layout.size[0], step = layout.stride[0][0];
  Cursor<1> cursor(layout, 1, first / row);
  int64_t column = first % row;
  uint64_t pending = 0;
  int filled = 0;
  while (count > 0) {
    const int take = min<int64_t>(32, min(count, row - column));
    const uint64_t at = cursor.offset(0) + column * step;
    uint64_t bits = 0;
    if (step == 0) {
      bits = -uint64_t(mask[at / 32] >> at % 32 & 1);
    } else if (step == 1) {
      bits = (mask[at / 32] | uint64_t(mask[at / 32 + 1]) << 32) >> at % 32;
    } else {
      for (uint64_t i = take, bit = at + take * step; i-- > 0;) {
        bit -= step;
        bits = 2 * bits + (mask[bit / 32] >> bit % 32 & 1);
      }
    }
    pending |= (bits & ((uint64_t{1} << take) - 1)) << filled;
    if ((filled += take) >= 32) {
      *words++ = uint32_t(pending);
      pending >>= 32;
      filled -= 32;
    }
    count -= take;
    if ((column += take) == row) {
      column = 0;
      cursor.advance();
    }
  }
  if (filled) *words = uint32_t(pending);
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
  const bool in_order = args.mask.rank == 1 && args.mask.stride[0][0] == 1;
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
