// Broadcasting. Long rows are read where they lie; short or strided ones are first laid out a tile at a time.
#include <numeric>

#include "cpu/broadcast/math.h"
#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "machine/policy.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 16384, kCostlyGrain = 2048;
constexpr int64_t kTile = 1024, kLeastStreamed = 512;

// Along a row, an operand steps by one element or repeats one. They do not both repeat.
struct Rows {
  const char* operand[2];
  bool repeats[2];
  int64_t pitch[2];  // in elements
  char* out;
  int64_t count, n;
  bool bypass_cache, fetches_ahead;
};
using RowKernel = void (*)(const Rows&);

template <Binary Op, class T, bool RepeatA, bool RepeatB>
MXOPS_HOT void compute_rows(Rows rows) {
  constexpr int kWidth = kLanes<T>, kLine = 64 / sizeof(T);
  const int64_t n = rows.n;
  for (int64_t r = 0; r < rows.count; ++r) {
    const T* a = reinterpret_cast<const T*>(rows.operand[0]) + r * rows.pitch[0];
    const T* b = reinterpret_cast<const T*>(rows.operand[1]) + r * rows.pitch[1];
    T* out = reinterpret_cast<T*>(rows.out) + r * n;
    const auto repeated = splat(load_one(RepeatA ? a : b));
    const auto compute = [&](int64_t i, auto extent) {
      return apply<Op>(RepeatA ? repeated : load(a + i, extent), RepeatB ? repeated : load(b + i, extent));
    };
    if (n < kWidth) {
      store(out, compute(0, Partial{int(n)}), Partial{int(n)});
      continue;
    }
    constexpr int kUnroll = Op >= Binary::power ? 1 : sizeof(T) == 4 ? 8 : 4;
    int64_t i = 0;
    if (Op < Binary::power && sizeof(T) > 2 && rows.bypass_cache) {
      // Whole cache lines only; the ends of the row are stored as usual.
      i = -reinterpret_cast<uintptr_t>(out) / sizeof(T) % kLine;
      for_each_vector<T>(0, i, [&](int64_t j, auto extent) { store(out + j, compute(j, extent), extent); });
      if ((n - i) % kLine) prefetch(out, n * sizeof(T));
      for (; i + kLine <= n; i += kLine) {
        if (!RepeatA) prefetch(a + i, 2048);
        if (!RepeatB) prefetch(b + i, 2048);
#pragma GCC unroll 4
        for (int j = 0; j < kLine; j += kWidth) stream(out + i + j, compute(i + j, Full{}));
      }
      for_each_vector<T>(i, n, [&](int64_t j, auto extent) { store(out + j, compute(j, extent), extent); });
      continue;
    }
    for (; Op < Binary::power && rows.fetches_ahead && i + kLine <= n; i += kLine) {
      prefetch(out + i, 1024);
      if (!RepeatA) prefetch(a + i, 1024);
#pragma GCC unroll 4
      for (int j = 0; j < kLine; j += kWidth) store(out + i + j, compute(i + j, Full{}));
    }
    for (; i + kUnroll * kWidth <= n; i += kUnroll * kWidth) {
      Vec<Acc<T>> results[kUnroll];
#pragma GCC unroll 8
      for (int j = 0; j < kUnroll; ++j) results[j] = compute(i + j * kWidth, Full{});
#pragma GCC unroll 8
      for (int j = 0; j < kUnroll; ++j) store(out + i + j * kWidth, results[j]);
    }
    for (; i < n; i += kWidth) {
      const int64_t at = min(i, n - kWidth);  // overlapping the one before is cheaper than a partial vector
      store(out + at, compute(at, Full{}));
    }
  }
}

template <Binary Op, class T>
void row_kernel(const Rows& rows) {
  if (rows.repeats[0]) return compute_rows<Op, T, true, false>(rows);
  if (rows.repeats[1]) return compute_rows<Op, T, false, true>(rows);
  compute_rows<Op, T, false, false>(rows);
}

template <class T, Binary Op = Binary::add>
RowKernel find_row_kernel(Binary op) {
  if constexpr (!std::is_integral_v<T> || has_integer_kernel(Op)) {
    if (op == Op) return row_kernel<Op, T>;
  }
  if constexpr (Op != Binary::hypot)
    return find_row_kernel<T, static_cast<Binary>(static_cast<int>(Op) + 1)>(op);
  return nullptr;
}

bool fetches_ahead(const Broadcast& args) { return policy::broadcast_fetches_ahead(args.layout.numel); }

// Elements [begin, end) of the result, with both operands read in place.
void by_rows(const Broadcast& args, RowKernel kernel, int64_t bytes, int64_t begin, int64_t end) {
  const Layout<2>& layout = args.layout;
  const int64_t n = layout.size[0];
  const auto step = layout.stride[0], pitch = layout.stride[layout.rank > 1];

  Cursor<2> cursor(layout, 1, begin / n);
  for (int64_t column = begin % n; begin < end; column = 0) {
    const int64_t length = min(n - column, end - begin);
    const bool whole = length == n && layout.rank > 1;
    const int64_t count = whole ? min(layout.size[1] - cursor.index(1), (end - begin) / n) : 1;
    kernel({{static_cast<const char*>(args.a) + (cursor.offset(0) + column * step[0]) * bytes,
             static_cast<const char*>(args.b) + (cursor.offset(1) + column * step[1]) * bytes},
            {step[0] == 0, step[1] == 0},
            {pitch[0], pitch[1]},
            static_cast<char*>(args.out) + begin * bytes,
            count,
            length,
            args.bypass_cache && length >= kLeastStreamed,
            fetches_ahead(args)});
    begin += count * length;
    cursor.advance(count);
  }
}

// A tile covers the axes inside `axis` whole, and `span` steps along it.
struct Tiling {
  int axis = 0;
  int64_t inside = 1, span, tiles_along;

  explicit Tiling(const Layout<2>& layout) {
    while (axis + 1 < layout.rank && inside * layout.size[axis] <= kTile / 2) inside *= layout.size[axis++];
    // Where they can, tiles end with a cache line.
    const int64_t most = kTile / inside, unit = 16 / std::gcd<int64_t>(inside, 16);
    span = layout.size[axis] <= most ? layout.size[axis] : most >= unit ? most - most % unit : most;
    tiles_along = ceil_div(layout.size[axis], span);
  }
};

// Copies what an operand contributes to a tile into the result's order. `Word` is as wide as an element.
template <class Word>
class TileReader {
  using Window = LookupVector<Word>;
  static constexpr int kGroup = sizeof(Window) / sizeof(Word), kParts = kLanesOf<Window> / kGroup;

 public:
  TileReader(const Layout<2>& layout, const Tiling& tiling, int operand, const void* data)
      : data_(static_cast<const Word*>(data)) {
    for (int axis = 0; axis < layout.rank; ++axis)
      last_ += (layout.size[axis] - 1) * layout.stride[axis][operand];
    int64_t size = 1;
    offsets_[0] = 0;
    for (int axis = 0; axis <= tiling.axis; ++axis) {
      const int64_t steps = axis < tiling.axis ? layout.size[axis] : tiling.span;
      const int64_t stride = layout.stride[axis][operand];
      in_place_ &= stride == size;
      if (!in_place_ || axis < tiling.axis) {
        for (int64_t step = 1; step < steps; ++step) {
          for (int64_t i = 0; i < size; ++i) offsets_[step * size + i] = offsets_[i] + step * stride;
        }
      }
      size *= steps;
    }
    reach_ = in_place_ ? 0 : offsets_[size - 1];
    by_windows_ = !in_place_ && kFastLookup && plan_windows(size);
  }

  // What one thread last copied. A tile that starts at the same place needs no new copy.
  struct Copy {
    int64_t base = -1, count = 0;
    alignas(64) Word values[kTile];
  };

  // While it copies, it fetches the tile's result, `out`.
  const Word* read(int64_t base, int64_t count, Copy& copy, const Word* out) const {
    const Word* from = data_ + base;
    if (in_place_) return from;
    if (copy.base != base || copy.count < count) {
      // A window may be wider than what it is read for, so the operand's last tiles go element by element.
      if (by_windows_ && base + reach_ + kGroup - 1 <= last_) {
        const int64_t groups = ceil_div(count, kGroup);
#pragma GCC unroll 4
        for (int64_t g = 0; g < groups; ++g) {
          if (out) prefetch(out + g * kGroup, 0);
          const Window picked = look_up(load_bytes<Window>(from + window_start_[g]), window_picks_[g]);
          __builtin_memcpy(copy.values + g * kGroup, &picked, sizeof(picked));
        }
      } else {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; ++i) copy.values[i] = load_bytes<Word>(from + offsets_[i]);
      }
      copy.base = base;
      copy.count = count;
    }
    return copy.values;
  }

 private:
  // Succeeds if each vector of a tile comes from one window of the same size, so that one shuffle makes it.
  bool plan_windows(int64_t size) {
    for (int64_t first = 0; first < size; first += kGroup) {
      const int64_t count = min<int64_t>(kGroup, size - first);
      const int64_t start = *std::min_element(offsets_ + first, offsets_ + first + count);
      Lane<Window> picks[kLanesOf<Window>] = {};
      for (int64_t i = 0; i < count; ++i) {
        const int64_t place = offsets_[first + i] - start;
        if (place >= kGroup) return false;
        for (int part = 0; part < kParts; ++part) picks[i * kParts + part] = place * kParts + part;
      }
      window_start_[first / kGroup] = start;
      window_picks_[first / kGroup] = load_bytes<Window>(picks);
    }
    return true;
  }

  const Word* data_;
  int64_t last_ = 0, reach_;  // the largest offsets in the operand and in a tile
  bool in_place_ = true, by_windows_;
  int64_t offsets_[kTile], window_start_[kTile / kGroup];
  Window window_picks_[kTile / kGroup];
};

template <class Word>
void by_tiles(const Broadcast& args, RowKernel kernel, int64_t grain) {
  const Layout<2>& layout = args.layout;
  const Tiling tiling(layout);
  const TileReader<Word> a(layout, tiling, 0, args.a), b(layout, tiling, 1, args.b);
  const int64_t length = layout.size[tiling.axis],
                tiles = layout.numel / tiling.inside / length * tiling.tiles_along;
  // An operand that is the same at each step along a tile's axis is copied for only a part of the tile,
  // unless one copy serves many tiles.
  const auto along = layout.stride[tiling.axis];
  const bool in_parts = min(along[0], along[1]) == 0 && tiling.tiles_along < 8 && !args.bypass_cache;
  const int64_t part = in_parts ? min(kTile, round_up(128, std::lcm<int64_t>(tiling.inside, 16))) : kTile;
  const std::array<int64_t, 2> pitch{along[0] ? part : 0, along[1] ? part : 0};
  parallel_for(tiles, grain_for(grain, tiling.inside * tiling.span), [&](int64_t begin, int64_t end) {
    typename TileReader<Word>::Copy copy_a, copy_b;
    const int64_t position = begin / tiling.tiles_along * length + begin % tiling.tiles_along * tiling.span;
    Cursor<2> cursor(layout, tiling.axis, position);
    Word* out = static_cast<Word*>(args.out) + position * tiling.inside;
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t steps = min(tiling.span, length - cursor.index(tiling.axis)),
                    count = steps * tiling.inside;
      const Word* fetched = args.bypass_cache ? nullptr : out;
      const Word* from_a = a.read(cursor.offset(0), pitch[0] ? count : min(part, count), copy_a, fetched);
      const Word* from_b = b.read(cursor.offset(1), pitch[1] ? count : min(part, count), copy_b, fetched);
      const auto compute = [&](int64_t first, int64_t rows, int64_t n) {
        kernel({{reinterpret_cast<const char*>(from_a + first * pitch[0]),
                 reinterpret_cast<const char*>(from_b + first * pitch[1])},
                {false, false},
                {pitch[0], pitch[1]},
                reinterpret_cast<char*>(out + first * part),
                rows,
                n,
                args.bypass_cache && n >= kLeastStreamed,
                fetches_ahead(args)});
      };
      const int64_t whole = uint32_t(count) / uint32_t(part), rest = count - whole * part;
      if (whole) compute(0, whole, part);
      if (rest) compute(whole, 1, rest);
      out += count;
      cursor.advance(steps);
    }
    if (args.bypass_cache) finish_streaming();
  });
}

}  // namespace

void run(Target, const Broadcast& args) {
#ifdef MXOPS_AVX512
  // Long rows of plain arithmetic wait on the outer caches, which feed 32-byte vectors at least as fast.
  const bool plain = args.op < Binary::div && args.dtype == DType::float32;
  if (plain && !args.bypass_cache && args.layout.size[0] >= 256 && args.layout.numel >= 1 << 18)
    return run(On<Isa::avx2>{}, args);
#endif
  RowKernel kernel;
  int64_t bytes;
  visit_number(args.dtype, [&]<class T>(T) {
    kernel = find_row_kernel<T>(args.op);
    bytes = sizeof(T);
  });
  const Layout<2>& layout = args.layout;
  const int64_t grain = args.op == Binary::power || args.op == Binary::hypot ? kCostlyGrain : kGrain;
  const auto step = layout.stride[0];
  // Tiles repay their planning only over many short rows, and least where an operand just repeats along each.
  const int64_t long_row = min(step[0], step[1]) == 0 ? 8 : 64;
  const bool rows_pay = layout.size[0] >= long_row || layout.numel <= 2048 * layout.size[0];
  if (rows_pay && max(step[0], step[1]) == 1) {
    constexpr int64_t kUnit = 64;  // threads share no cache line
    parallel_for(ceil_div(layout.numel, kUnit), grain / kUnit, [&](int64_t begin, int64_t end) {
      by_rows(args, kernel, bytes, begin * kUnit, min(end * kUnit, layout.numel));
      if (args.bypass_cache) finish_streaming();
    });
  } else if (bytes == 2) {
    by_tiles<uint16_t>(args, kernel, grain);
  } else if (bytes == 4) {
    by_tiles<uint32_t>(args, kernel, grain);
  } else {
    by_tiles<uint64_t>(args, kernel, grain);
  }
}

}  // namespace mxops::cpu
