// Softmax and log-softmax. Short rows and inner axes are served here, with a row in each lane.
#include <cstring>

#include "cpu/softmax/rows.h"
#include "machine/policy.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kShortRow = 32;  // up to here, a row in each lane beats reductions across lanes

template <class T, bool Log>
class LaneSoftmax {
  using A = Acc<T>;
  using V = Vec<A>;
  using Group = Interleaved<V>;
  using Tiling = ColumnTiling<T>;
  static constexpr int kWidth = kLanes<T>;

 public:
  explicit LaneSoftmax(const Softmax& args)
      : args_(args),
        x_(static_cast<const T*>(args.x)),
        y_(static_cast<T*>(args.y)),
        n_(args.shape.n),
        shift_(args) {}

  void run() const {
    if (args_.shape.inner > 1) {
      const Tiling tiling(args_.shape);
      return tiling.chunks == 1 ? columns(tiling) : tall_columns(tiling);
    }
    const int64_t rows = args_.shape.outer;
    parallel_for(ceil_div(rows, kWidth), grain_for(kSoftmaxGrain, kWidth * n_),
                 [&](int64_t begin, int64_t end) { short_rows(begin * kWidth, min(end * kWidth, rows)); });
  }

 private:
  struct LaneStats {
    V top, sum;
  };

  // Each lane of `column` is a row of its own. Leaves there what the normaliser applies to. This is the pass
  // with time to spare for memory, so it calls `fetch(j)` for each element.
  MXOPS_INLINE LaneStats lane_stats(V* column, int64_t n, auto fetch) const {
    const Shift<A> shift = shift_;
    V top = splat(kLowest<A>), sum{};
    const int64_t pairs = n / 2;  // outside the condition, where UBSan's check would void the pragma
#pragma GCC unroll 2
    for (int64_t j = 0; j < pairs; ++j) top = max(top, max(column[2 * j], column[2 * j + 1]));
    top = max(top, column[n - 1]);
    int64_t j = 0;
    for (; j + kInterleave <= n; j += kInterleave) {
      fetch(j), fetch(j + 1);
      const Group shifted = shift(Group::of([&](int v) { return column[j + v]; }), top),
                  e = exp_nonpositive<kUnderflow<Log>>(shifted);
      (Log ? shifted : e).for_each([&](int v, V part) { column[j + v] = part; });
      sum += e.sum();
    }
    for (; j < n; ++j) {
      fetch(j);
      const V shifted = shift(column[j], top), e = exp_nonpositive<kUnderflow<Log>>(shifted);
      column[j] = Log ? shifted : e;
      sum += e;
    }
    return {top, sum};
  }

  MXOPS_INLINE void fetch(int64_t at) const { prefetch(x_, at * sizeof(T)), prefetch(y_, at * sizeof(T)); }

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
      for (int64_t s = 0; s < squares; ++s) {
        const int64_t next = (first + (kSquares + s) * kWidth) * n;
        normalisers[s] =
            normaliser<Log>(lane_stats(columns[s], n, [&](int64_t j) { fetch(next + j * kWidth); }).sum);
      }
      // The last rows are staged, since a transposed store spills past its end.
      const bool direct = (end - first - count) * n >= kWidth;
      for (int64_t s = 0; s < squares; ++s) {
#pragma GCC unroll 4
        for (int64_t j = 0; j < n; ++j) columns[s][j] = normalise<Log>(columns[s][j], normalisers[s]);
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
    parallel_for(tiling.strips, grain_for(kSoftmaxGrain, tiling.tile_elements()),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t strip = begin; strip < end; ++strip)
                     whole_strip(tiling, tiling.tile(strip, 0));
                 });
  }

  // A vector of columns at a time, from memory to memory, so that loads and stores overlap the arithmetic.
  MXOPS_HOT void low_strip(typename Tiling::Tile tile) const {
    const int64_t pitch = args_.shape.inner;
    const T* x = x_ + tile.offset;
    T* y = y_ + tile.offset;
    V column[kShortRow];
    for_each_vector<T>(0, tile.width, [&](int64_t i, auto extent) {

#pragma GCC unroll 4
      for (int64_t row = 0; row < tile.height; ++row) column[row] = load(x + i + row * pitch, extent);
      const auto fetch_next = [&](int64_t row) { fetch(tile.offset + i + row * pitch + 128 / sizeof(T)); };
      const V factor = normaliser<Log>(lane_stats(column, tile.height, fetch_next).sum);

#pragma GCC unroll 4
      for (int64_t row = 0; row < tile.height; ++row)
        store(y + i + row * pitch, normalise<Log>(column[row], factor), extent);
    });
  }

  MXOPS_HOT void whole_strip(const Tiling& tiling, typename Tiling::Tile tile) const {
    const int64_t most_rows = min(kShortRow, policy::softmax_rows_in_place(args_.shape.inner * sizeof(T)));
    if (tile.height <= most_rows) return low_strip(tile);
    V copy[Tiling::kTileVectors], normalisers[Tiling::kMostVectorsWide];
    load_tile(tiling, tile, copy);
    for (int64_t v = 0; v * kWidth < tile.width; ++v) {
      const int64_t next = tile.offset + tile.width + v * kWidth, pitch = args_.shape.inner;
      const auto fetch_next = [&](int64_t row) { fetch(next + row * pitch); };
      normalisers[v] = normaliser<Log>(lane_stats(copy + v * tile.height, tile.height, fetch_next).sum);
    }
    T* y = y_;
    tiling.for_each(tile, [&](int64_t at, int64_t row, int64_t v, auto extent) {
      store(y + at, normalise<Log>(copy[v * tile.height + row], normalisers[v]), extent);
    });
  }

  void tall_columns(const Tiling& tiling) const {
    const int64_t vectors = tiling.vectors;
    const auto gather = [&](int64_t strip, int64_t chunk, LaneStats* stats) MXOPS_HOT {
      const auto tile = tiling.tile(strip, chunk);
      V copy[Tiling::kTileVectors];
      load_tile(tiling, tile, copy);
      for (int64_t v = 0; v < vectors; ++v) {
        stats[v] = v * kWidth < tile.width ? lane_stats(
                                                 copy + v * tile.height, tile.height, [](int64_t) {})
                                           : LaneStats{};
      }
    };
    // Leaves the whole strip's maxima and normalisers in the first chunk's stats.
    const auto combine = [&](LaneStats* stats) MXOPS_HOT {
      for (int64_t v = 0; v < vectors; ++v) {
        V top = splat(kLowest<A>);
        for (int64_t c = 0; c < tiling.chunks; ++c) top = max(top, stats[c * vectors + v].top);
        CompensatedSum<V> total;
        for (int64_t c = 0; c < tiling.chunks; ++c) {
          const LaneStats& part = stats[c * vectors + v];
          total.add(part.sum * exp_nonpositive<kUnderflow<Log>>(shift_(part.top, top)));
        }
        stats[v] = {top, normaliser<Log>(total.sum)};
      }
    };
    const auto finish = [&](int64_t strip, int64_t chunk, const LaneStats* stats) MXOPS_HOT {
      const T* x = x_;
      T* y = y_;
      const Shift<A> shift = shift_;
      tiling.for_each(tiling.tile(strip, chunk), [&](int64_t at, int64_t, int64_t v, auto extent) {
        const V shifted = shift(load(x + at, extent), stats[v].top);
        store(y + at, normalise<Log>(Log ? shifted : exp_nonpositive<kUnderflow<Log>>(shifted), stats[v].sum),
              extent);
      });
    };
    in_two_passes<LaneStats>(tiling.strips, tiling.chunks, vectors,
                             grain_for(kSoftmaxGrain, tiling.tile_elements()), gather, combine, finish);
  }

  const Softmax& args_;
  const T* x_;
  T* y_;
  int64_t n_;
  Shift<A> shift_;
};

}  // namespace

void run(Target, const Softmax& args) {
  const bool in_lanes = args.shape.inner > 1 || (args.shape.n <= kShortRow && !args.length);
  visit_float(args.dtype, [&]<class T>(T) {
    if (in_lanes) return args.log ? LaneSoftmax<T, true>(args).run() : LaneSoftmax<T, false>(args).run();
    args.log ? RowSoftmax<T, true>(args).run() : RowSoftmax<T, false>(args).run();
  });
}

}  // namespace mxops::cpu
