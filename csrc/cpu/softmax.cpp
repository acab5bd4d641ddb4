// Softmax and log-softmax. Special rows need no branch: NaN, inf - inf and 0 / 0 spread through the sum.
#include <cmath>
#include <cstring>

#include "core/exp.h"
#include "cpu/simd/interleaved.h"
#include "cpu/softmax_tiling.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 8192;
constexpr int64_t kShortRow = 32;  // up to here, a row in each lane beats reductions across lanes

template <class T, bool Log>
class Forward {
  using A = Acc<T>;
  using V = Vec<A>;
  using Group = Interleaved<V>;
  using Tiling = ColumnTiling<T>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr A kPastLength = Log ? -kInfinity<A> : 0;
  // Maxima start here, not at -inf, so that a chunk of only -inf adds 0 to its row's sum.
  static constexpr A kLowest = std::numeric_limits<A>::lowest();

  // (x - top) / temperature.
  struct Shift {
    V scale;
    bool scaled;
    MXOPS_INLINE V operator()(V x, V top) const { return scaled ? (x - top) * scale : x - top; }
    MXOPS_INLINE Group operator()(Group x, V top) const {
      x = Group::of([&](int i) { return x.part[i] - top; });
      return __builtin_expect(scaled, 0) ? Group::of([&](int i) { return x.part[i] * scale; }) : x;
    }
  };

 public:
  explicit Forward(const Softmax& args)
      : args_(args),
        x_(static_cast<const T*>(args.x)),
        y_(static_cast<T*>(args.y)),
        n_(args.shape.n),
        shift_{splat(inverse_temperature<A>(args)), args.temperature != 1} {}

  void run() const {
    if (args_.shape.inner > 1) {
      const Tiling tiling(args_.shape);
      return tiling.chunks == 1 ? columns(tiling) : tall_columns(tiling);
    }
    if (n_ > kRowChunk) return long_rows();
    const bool across = n_ <= kShortRow && !args_.length;
    const int64_t step = across ? kWidth : 1, outer = args_.shape.outer;
    parallel_for(ceil_div(outer, step), grain_for(kGrain, step * n_), [&](int64_t begin, int64_t end) {
      across ? short_rows(begin * step, min(end * step, outer)) : rows(begin, end);
    });
  }

 private:
  static MXOPS_INLINE V exp(V x) { return core::exp_nonpositive<AllLanes<A>>(x); }

  static MXOPS_INLINE Group exp(Group x) { return core::exp_nonpositive<InterleavedLanes<A>>(x); }

  // What turns exponentials (or shifted inputs, for the log form) into results.
  static MXOPS_INLINE V normaliser(V sum) {
    if constexpr (Log) return sum == 0 ? splat<A>(NAN) : core::log<AllLanes<A>>(sum);
    return 1 / sum;
  }

  static MXOPS_INLINE A span_max(const T* x, int64_t n) {
    return max_lane(fold_vectors<T>(n, splat(kLowest), max<V>, [&](int64_t i, auto extent) {
      return fill_rest(load(x + i, extent), extent, kLowest);
    }));
  }

  // The sum of the span's exponentials, each of which also goes to `keep(i, vector, extent)`. This is the
  // pass with time to spare for memory, so it fetches the output and the input `ahead` elements on.
  template <class Keep>
  MXOPS_INLINE A span_exp_sum(int64_t offset, int64_t n, A top, int64_t ahead, Keep keep) const {
    const T *x = x_ + offset, *y = y_ + offset;
    const Shift shift = shift_;
    const V tops = splat(top);
    V sum{};
    int64_t i = 0;
    constexpr int kStep = kInterleave * kWidth;
    const auto start = [&](int64_t at) {
#pragma GCC unroll 4
      for (size_t line = 0; line < kStep * sizeof(T); line += 64) {
        prefetch(x + at, ahead * sizeof(T) + line);
        prefetch(y + at, line);
      }
      return core::PendingExp<InterleavedLanes<A>>(
          shift(Group::of([&](int v) { return load(x + at + v * kWidth); }), tops));
    };
    const auto finish = [&](const auto& pending) {
      const Group e = pending.finish();
      e.for_each([&](int v, V part) { keep(i + v * kWidth, part, Full{}); });
      sum += e.sum();
      i += kStep;
    };
    if (n >= kStep) {
      auto pending = start(0);
      while (i + 2 * kStep <= n) finish(std::exchange(pending, start(i + kStep)));
      finish(pending);
    }
    for_each_vector<T>(i, n, [&](int64_t at, auto extent) {
      const V e = fill_rest(exp(shift(load(x + at, extent), tops)), extent, 0);
      keep(at, e, extent);
      sum += e;
    });
    return sum_lanes(sum);
  }

  MXOPS_INLINE void span_from_input(int64_t offset, int64_t n, A top, A normaliser) const {
    const T* x = x_ + offset;
    T* y = y_ + offset;
    const Shift shift = shift_;
    for_each_vector<T>(0, n, [&](int64_t i, auto extent) {
      const V shifted = shift(load(x + i, extent), splat(top));
      store(y + i, Log ? shifted - normaliser : exp(shifted) * normaliser, extent);
    });
  }

  // Each pass covers a batch of rows, so that one row's reduction overlaps the next row's arithmetic.
  MXOPS_HOT void rows(int64_t begin, int64_t end) const {
    constexpr int kMostRows = 16;
    const int64_t n = n_, pitch = round_up(n, kWidth);
    const int64_t batch = std::clamp<int64_t>(1024 / pitch, 1, kMostRows);
    alignas(64) A kept[Log ? 1 : kRowChunk];
    A tops[kMostRows], sums[kMostRows] = {};
    int64_t live[kMostRows];
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = min(batch, end - first);
      for (int64_t r = 0; r < count; ++r) {
        live[r] = live_length(args_, first + r);
        tops[r] = span_max(x_ + (first + r) * n, live[r]);
      }
      for (int64_t r = 0; r < count; ++r) {
        sums[r] = span_exp_sum((first + r) * n, live[r], tops[r], batch * n, [&](int64_t i, V e, auto) {
          if constexpr (!Log) store(kept + r * pitch + i, e);
        });
      }
      for (int64_t r = 0; r < count; r += kWidth) store(sums + r, normaliser(load(sums + r)));
      for (int64_t r = 0; r < count; ++r) {
        T* y = y_ + (first + r) * n;
        if constexpr (Log) {
          span_from_input((first + r) * n, live[r], tops[r], sums[r]);
        } else {
          const V factor = splat(sums[r]);
          for_each_vector<T>(0, live[r], [&](int64_t i, auto extent) {
            store(y + i, load(kept + r * pitch + i) * factor, extent);
          });
        }
        fill(y, live[r], n, kPastLength);
      }
    }
  }

  void long_rows() const {
    // Exponentials wait in the output where it can hold them exactly. Half types compute them twice.
    constexpr bool kKeep = !Log && std::is_same_v<T, A>;
    struct Stat {
      A top, sum;
    };
    const int64_t chunks = ceil_div(n_, kRowChunk);
    const auto gather = [&](int64_t row, int64_t chunk, Stat* stat) MXOPS_HOT {
      const RowChunk part(args_, row, chunk);
      T* y = y_ + part.offset;
      stat->top = span_max(x_ + part.offset, part.live);
      stat->sum =
          span_exp_sum(part.offset, part.live, stat->top, kRowChunk, [&](int64_t i, V e, auto extent) {
            if constexpr (kKeep) store(y + i, e, extent);
          });
    };
    // Leaves in each chunk's stat the two numbers that its second pass needs.
    const auto combine = [&](Stat* stats) {
      A top = kLowest;
      for (int64_t c = 0; c < chunks; ++c) top = max(stats[c].top, top);
      const auto weight = [&](Stat stat) { return std::exp((double(stat.top) - top) * shift_.scale[0]); };
      double sum = 0;
      for (int64_t c = 0; c < chunks; ++c) sum += stats[c].sum * weight(stats[c]);
      if (sum == 0) sum = NAN;
      const double common = Log ? std::log(sum) : 1 / sum;
      for (int64_t c = 0; c < chunks; ++c) stats[c] = {top, A(kKeep ? weight(stats[c]) / sum : common)};
    };
    const auto finish = [&](int64_t row, int64_t chunk, const Stat* stats) MXOPS_HOT {
      const RowChunk part(args_, row, chunk);
      const Stat stat = stats[chunk];
      T* y = y_ + part.offset;
      if constexpr (kKeep) {
        for_each_vector<T>(0, part.live, [&](int64_t i, auto extent) {
          store(y + i, load(y + i, extent) * stat.sum, extent);
        });
      } else {
        span_from_input(part.offset, part.live, stat.top, stat.sum);
      }
      fill(y, part.live, part.size, kPastLength);
    };
    in_two_passes<Stat>(args_.shape.outer, chunks, 1, kGrain / kRowChunk, gather, combine, finish);
  }

  struct LaneStats {
    V top, sum;
  };

  // Each lane of `column` is a row of its own. Leaves there what the normaliser applies to.
  MXOPS_INLINE LaneStats lane_stats(V* column, int64_t n) const {
    const Shift shift = shift_;
    V top = splat(kLowest), sum{};
    for (int64_t j = 0; j < n; ++j) top = max(top, column[j]);
    int64_t j = 0;
    for (; j + kInterleave <= n; j += kInterleave) {
      const Group shifted = shift(Group::of([&](int v) { return column[j + v]; }), top), e = exp(shifted);
      (Log ? shifted : e).for_each([&](int v, V part) { column[j + v] = part; });
      sum += e.sum();
    }
    for (; j < n; ++j) {
      const V shifted = shift(column[j], top), e = exp(shifted);
      column[j] = Log ? shifted : e;
      sum += e;
    }
    return {top, sum};
  }

  static MXOPS_INLINE V normalise(V v, V normaliser) { return Log ? v - normaliser : v * normaliser; }

  MXOPS_HOT void short_rows(int64_t begin, int64_t end) const {
    constexpr int kSquares = 4;  // enough independent work in each pass to hide its latency
    const int64_t n = n_;
    V columns[kSquares][kShortRow], normalisers[kSquares];
    T staged[(kShortRow * kSquares + 1) * kWidth];
    for (int64_t first = begin; first < end; first += kSquares * kWidth) {
      const int64_t count = min<int64_t>(kSquares * kWidth, end - first), squares = ceil_div(count, kWidth);
      for (int64_t s = 0; s < squares; ++s) {
        load_transposed(x_ + (first + s * kWidth) * n, min<int64_t>(kWidth, count - s * kWidth), n,
                        columns[s]);
      }
      for (int64_t s = 0; s < squares; ++s) normalisers[s] = normaliser(lane_stats(columns[s], n).sum);
      // The last rows are staged, since a transposed store spills past its end.
      const bool direct = (end - first - count) * n >= kWidth;
      for (int64_t s = 0; s < squares; ++s) {
        for (int64_t j = 0; j < n; ++j) columns[s][j] = normalise(columns[s][j], normalisers[s]);
        store_transposed(columns[s], n, (direct ? y_ + first * n : staged) + s * kWidth * n);
      }
      if (!direct) std::memcpy(y_ + first * n, staged, count * n * sizeof(T));
    }
  }

  // Copying a tile reads memory in order, and keeps rows a power of two apart from evicting each other.
  MXOPS_INLINE void load_tile(const Tiling& tiling, typename Tiling::Tile tile, V* copy) const {
    const T* x = x_;
    tiling.for_each(tile, [&](int64_t at, int64_t row, int64_t v, auto extent) {
      copy[v * tile.height + row] = load(x + at, extent);
    });
  }

  void columns(const Tiling& tiling) const {
    parallel_for(tiling.strips, grain_for(kGrain, tiling.tile_elements()), [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) whole_strip(tiling, tiling.tile(strip, 0));
    });
  }

  MXOPS_HOT void whole_strip(const Tiling& tiling, typename Tiling::Tile tile) const {
    V copy[Tiling::kTileVectors], normalisers[Tiling::kMostVectorsWide];
    load_tile(tiling, tile, copy);
    for (int64_t v = 0; v * kWidth < tile.width; ++v) {
      normalisers[v] = normaliser(lane_stats(copy + v * tile.height, tile.height).sum);
    }
    T* y = y_;
    tiling.for_each(tile, [&](int64_t at, int64_t row, int64_t v, auto extent) {
      store(y + at, normalise(copy[v * tile.height + row], normalisers[v]), extent);
    });
  }

  void tall_columns(const Tiling& tiling) const {
    const int64_t vectors = tiling.vectors;
    const auto gather = [&](int64_t strip, int64_t chunk, LaneStats* stats) MXOPS_HOT {
      const auto tile = tiling.tile(strip, chunk);
      V copy[Tiling::kTileVectors];
      load_tile(tiling, tile, copy);
      for (int64_t v = 0; v < vectors; ++v) {
        stats[v] = v * kWidth < tile.width ? lane_stats(copy + v * tile.height, tile.height) : LaneStats{};
      }
    };
    // Leaves the whole strip's maxima and normalisers in the first chunk's stats.
    const auto combine = [&](LaneStats* stats) MXOPS_HOT {
      for (int64_t v = 0; v < vectors; ++v) {
        V top = splat(kLowest);
        for (int64_t c = 0; c < tiling.chunks; ++c) top = max(top, stats[c * vectors + v].top);
        CompensatedSum<V> total;
        for (int64_t c = 0; c < tiling.chunks; ++c) {
          const LaneStats& part = stats[c * vectors + v];
          total.add(part.sum * exp(shift_(part.top, top)));
        }
        stats[v] = {top, normaliser(total.sum)};
      }
    };
    const auto finish = [&](int64_t strip, int64_t chunk, const LaneStats* stats) MXOPS_HOT {
      const T* x = x_;
      T* y = y_;
      const Shift shift = shift_;
      tiling.for_each(tiling.tile(strip, chunk), [&](int64_t at, int64_t, int64_t v, auto extent) {
        const V shifted = shift(load(x + at, extent), stats[v].top);
        store(y + at, normalise(Log ? shifted : exp(shifted), stats[v].sum), extent);
      });
    };
    in_two_passes<LaneStats>(tiling.strips, tiling.chunks, vectors, grain_for(kGrain, tiling.tile_elements()),
                             gather, combine, finish);
  }

  const Softmax& args_;
  const T* x_;
  T* y_;
  int64_t n_;
  Shift shift_;
};

}  // namespace

void run(Target, const Softmax& args) {
  visit_float(args.dtype,
              [&]<class T>(T) { args.log ? Forward<T, true>(args).run() : Forward<T, false>(args).run(); });
}

}  // namespace mxops::cpu
