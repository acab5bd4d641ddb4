// The transpose of a CSR matrix times dense, with no conversion to CSC and no atomics.
//
// Work is cut two ways. Layers are runs of entries with a private result each, summed at the end; their
// number follows from the shapes. Bands are ranges of result rows, each filled by one thread that picks out
// its entries in order. So every sum is taken in the same order at any thread count.
#include <array>
#include <cstring>
#include <numeric>

#include "cpu/sparse/pattern.h"
#include "machine/policy.h"

namespace mxops::cpu {
namespace {

// Up to this width, picking out a band's entries pays only if adding them would miss the cache.
constexpr int kNarrow = 7;
constexpr int64_t kBatch = 1024;  // entries
constexpr auto kAllPicks = [] {
  std::array<uint16_t, kBatch> picks{};
  std::iota(picks.begin(), picks.end(), 0);
  return picks;
}();

template <class T, class Index>
class TransposedProduct {
  using A = Acc<T>;

 public:
  TransposedProduct(const CsrProduct& args, Pattern<Index> pattern)
      : pattern_(pattern),
        values_(static_cast<const T*>(args.values)),
        b_(static_cast<const T*>(args.b.data)),
        pitch_(args.b.pitch),
        width_(args.width),
        out_(static_cast<A*>(args.out)) {}

  void run() const {
    const int64_t entries = pattern_.entries, size = pattern_.columns * width_;
    if (size == 0) return pattern_.check_columns(0, entries);
    const int64_t shares = (entries + pattern_.columns / 4) * entry_cost<T>(width_) / kSparseGrain;
    // A layer has to hold many entries for each row of its result to be worth clearing and summing. Narrow
    // results have few bands to fall back on.
    const int64_t affordable = entries / pattern_.columns / (width_ <= kNarrow ? 4 : 32);
    int64_t layers = 1;
    while (2 * layers <= min<int64_t>(64, min(shares, affordable))) layers *= 2;
    const bool misses = policy::has_slow_shared_cache() && pattern_.fetches_until(width_ * sizeof(A)) > 0;
    const int64_t most_bands = width_ > kNarrow ? 64 : misses ? 4 : 1;
    const int64_t bands =
        std::clamp<int64_t>(min(ceil_div(max_threads(), layers), shares / layers), 1, most_bands);

    const Scratch<int64_t> cuts(bands + 1);
    cut_bands(bands, cuts.data());
    const Scratch<A> upper_layers((layers - 1) * size);
    const int64_t per_layer = ceil_div(entries, layers);
    parallel_for(layers * bands, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t layer = task / bands, band = task % bands;
        fill_band(min(layer * per_layer, entries), min((layer + 1) * per_layer, entries), cuts[band],
                  cuts[band + 1], layer ? &upper_layers[(layer - 1) * size] : out_);
      }
    });
    if (layers == 1) return;
    parallel_for(size, grain_for(8 * kSparseGrain, layers), [&](int64_t begin, int64_t end) MXOPS_HOT {
      for (int64_t layer = 0; layer + 1 < layers; ++layer) {
        for_each_vector<A>(begin, end, [&](int64_t i, auto extent) {
          store(out_ + i, load(out_ + i, extent) + load(&upper_layers[layer * size + i], extent), extent);
        });
      }
    });
  }

 private:
  // Cuts at quantiles of a sample, since a few columns often hold most entries. Evenly spaced columns join
  // the sample for the cost of clearing the result.
  void cut_bands(int64_t bands, int64_t* cuts) const {
    const int64_t columns = pattern_.columns, entries = pattern_.entries;
    cuts[0] = 0;
    cuts[bands] = columns;
    if (bands == 1) return;
    const int64_t count = 64 * bands, drawn = count * entries / (entries + columns / 4 + 1);
    const Scratch<int64_t> sample(count);
    for (int64_t i = 0; i < drawn; ++i) sample[i] = pattern_.column((i + 1) * 0x9E3779B97F4A7C15u % entries);
    for (int64_t i = drawn; i < count; ++i) sample[i] = double(columns) * (i - drawn) / (count - drawn);
    std::sort(sample.data(), sample.data() + count);
    for (int64_t band = 1; band < bands; ++band) cuts[band] = sample[64 * band];
  }

  // Result rows [low, high), from the entries [begin, end).
  MXOPS_HOT void fill_band(int64_t begin, int64_t end, int64_t low, int64_t high, A* out) const {
    std::memset(out + low * width_, 0, (high - low) * width_ * sizeof(A));
    const TransposedProduct self = *this;  // so that no store can seem to change the members
    const bool everything = high - low == pattern_.columns;
    if (everything && width_ <= kNarrow) return add_narrow_rows<kNarrow>(begin, end, out);
    for (int64_t first = begin; first < end; first += kBatch) {
      const int64_t last = min(first + kBatch, end);
      self.pattern_.check_columns(first, last);
      uint16_t picks[kBatch + 64];
      const int64_t count = everything ? last - first : self.pick(first, last, low, high, picks);
      const uint16_t* chosen = everything ? kAllPicks.data() : picks;
      self.add_rows(first, last, chosen, count, out);
    }
  }

  // Lists the entries whose columns are in [low, high), counted from `first`. Whether one is would be a coin
  // toss for a branch, so they are compared a vector at a time.
  MXOPS_INLINE int64_t pick(int64_t first, int64_t last, int64_t low, int64_t high, uint16_t* picks) const {
    constexpr int64_t kLargest = std::numeric_limits<Index>::max();
    if (low > kLargest) return 0;
    const Index least = low, most = min(high - 1, kLargest);
    const Index* col = pattern_.col + first;
    int64_t count = 0;
    for (int64_t start = 0; start < last - first; start += 64) {
      const int64_t size = min<int64_t>(64, last - first - start);
      uint64_t outside = size < 64 ? ~uint64_t{0} << size : 0;
      for_each_vector<Index>(0, size, [&](int64_t i, auto extent) {
        const auto column = load(col + start + i, extent);
        prefetch(col + start + i, kBatch * sizeof(Index));
        outside |= uint64_t(movemask((column < least) | (column > most))) << i;
      });
      count += list_set_bits(~outside, start, picks + count);
    }
    return count;
  }

  // With so little work for each entry, the loop needs a function, and so the registers, to itself.
  template <int Width>
  __attribute__((noinline)) void add_narrow_rows(int64_t begin, int64_t end, A* out) const {
    if constexpr (Width > 1) {
      if (width_ < Width) return add_narrow_rows<Width - 1>(begin, end, out);
    }
    const Pattern<Index> pattern = pattern_;
    const T* values = values_;
    const int64_t fetch_until = pattern.fetches_until(Width * sizeof(A));
    pattern.for_row_pieces(begin, end, [&](int64_t row, int64_t from, int64_t to) MXOPS_HOT {
      A factors[Width];
#pragma GCC unroll 8
      for (int j = 0; j < Width; ++j) factors[j] = load_one(b_ + row * pitch_ + j);
      for (int64_t e = from; e < to; ++e) {
        if (e < fetch_until) pattern.fetch_ahead(e, out, Width * sizeof(A));
        A* sums = out + pattern.column(e) * Width;
        const A value = load_one(values + e);
#pragma GCC unroll 8
        for (int j = 0; j < Width; ++j) sums[j] += value * factors[j];
      }
    });
  }

  MXOPS_INLINE void add_rows(int64_t first, int64_t last, const uint16_t* picks, int64_t count,
                             A* out) const {
    constexpr int kLine = std::max<int>(64 / sizeof(A), kLanes<T>);
    int64_t b_offsets[kBatch + kLanes<int64_t>];
    pattern_.for_row_pieces(first, last, [&](int64_t row, int64_t from, int64_t to) {
      for (int64_t e = from; e < to; e += kLanes<int64_t>)
        store(b_offsets + (e - first), splat(row * pitch_));
    });
    const Index* col = pattern_.col + first;
    A* targets[kBatch + kEntriesAhead];
    for (int64_t p = 0; p < count; ++p) targets[p] = out + col[picks[p]] * width_;
    std::fill_n(targets + count, kEntriesAhead, out);
    for (int64_t p = 0; p < min(count, kEntriesAhead); ++p) prefetch(targets[p], 0);
    if (width_ <= kNarrow) {  // rounded as in add_narrow_rows
      for (int64_t p = 0; p < count; ++p) {
        prefetch(targets[p + kEntriesAhead], 0);
        const A value = load_one(values_ + first + picks[p]);
        const T* from = b_ + b_offsets[picks[p]];
        targets[p][0] += value * load_one(from);
        for (int64_t j = 1; j < width_; ++j) targets[p][j] += value * load_one(from + j);
      }
      return;
    }
    for (int64_t p = 0; p < count; ++p) {
      A* to = targets[p];
      const A* ahead = targets[p + kEntriesAhead / 2];
      const T* from = b_ + b_offsets[picks[p]];
      const auto value = splat(load_one(values_ + first + picks[p]));
      const auto add = [&](int64_t i, auto extent) {
        store(to + i, fma(value, load(from + i, extent), load(to + i, extent)), extent);
      };
      int64_t i = 0;
      for (; i + kLine <= width_; i += kLine) {
        prefetch(ahead + i, 0);
#pragma GCC unroll 8
        for (int j = 0; j < kLine; j += kLanes<T>) add(i + j, Full{});
      }
      if (i == width_) continue;
      prefetch(ahead + width_ - 1, 0);
      for_each_vector<T>(i, width_, add);
    }
  }

  Pattern<Index> pattern_;
  const T *values_, *b_;
  int64_t pitch_, width_;
  A* out_;
};

}  // namespace

void run(Target, const CsrTransposedDot& args) {
  visit_csr(args.dtype, args.pattern, [&]<class T, class Index>(T, Pattern<Index> pattern) {
    TransposedProduct<T, Index>(args, pattern).run();
  });
}

}  // namespace mxops::cpu
