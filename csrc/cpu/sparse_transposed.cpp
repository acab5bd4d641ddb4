// The transpose of a CSR matrix times dense, with no conversion to CSC and no atomics.
//
// Work is cut two ways. Layers are runs of entries with a private result each, summed at the end; their
// number follows from the shapes. Bands are ranges of result rows, each filled by one thread that picks out
// its entries in order. So every sum is taken in the same order at any thread count.
#include <cstring>

#include "cpu/sparse_pattern.h"

namespace mxops::cpu {
namespace {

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
    // A layer has to hold many entries for each row of its result to be worth clearing and summing.
    int64_t layers = 1;
    while (2 * layers <= min<int64_t>(64, min(shares, entries / pattern_.columns / 8))) layers *= 2;
    const int64_t bands = std::clamp<int64_t>(min(ceil_div(max_threads(), layers), shares / layers), 1, 64);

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
    const Pattern<Index>& pattern = self.pattern_;
    constexpr int64_t kBatch = 1024;
    Pick picks[kBatch + kAhead];
    for (int64_t first = begin; first < end; first += kBatch) {
      const int64_t last = min(first + kBatch, end);
      pattern.check_columns(first, last);
      int64_t count = 0;
      pattern.for_row_pieces(first, last, [&](int64_t row, int64_t from, int64_t to) {
        for (int64_t e = from; e < to; ++e) {
          const int64_t column = pattern.col[e];
          picks[count] = {column, self.b_ + row * self.pitch_, self.values_[e]};
          count += uint64_t(column - low) < uint64_t(high - low);  // a branch here would be a coin toss
        }
      });
      std::fill_n(picks + count, kAhead, Pick{low, nullptr, T{}});
      self.add_picks(picks, count, out);
    }
  }

  struct Pick {
    int64_t column;
    const T* b_row;
    T value;
  };
  static constexpr int64_t kAhead = 8;

  MXOPS_INLINE void add_picks(const Pick* picks, int64_t count, A* out) const {
    if (width_ == 1) {
      for (const Pick* pick = picks; pick < picks + count; ++pick) {
        out[pick->column] += load_one(&pick->value) * load_one(pick->b_row);
      }
      return;
    }
    for (const Pick* pick = picks; pick < picks + count; ++pick) {
      const auto value = splat(load_one(&pick->value));
      const T* from = pick->b_row;
      A* to = out + pick->column * width_;
      const A* ahead = out + pick[kAhead].column * width_;
      for_each_vector<T>(0, width_, [&](int64_t i, auto extent) {
        prefetch(ahead + i, 0);
        store(to + i, fma(value, load(from + i, extent), load(to + i, extent)), extent);
      });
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
