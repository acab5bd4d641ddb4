// Top-k. Values become integer keys whose order is the contract's, so the answer is unique and any split of
// the work gives it.
#include "kernel/topk.h"

#include "cpu/order.h"
#include "cpu/topk_select.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 16384;

// Finds a row's best k in two passes. The first keeps the maximum of each small group. The k-th best of those
// is a bound that k elements reach, so the second pass visits only the few groups whose maximum reaches it.
template <class T>
class RowSelector {
  using Key = IntOf<T>;
  using Keys = Vec<Key>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kDepth = 8;  // a group is one lane of this many vectors
  static constexpr int kBlock = kDepth * kWidth;

 public:
  // For rows of at most `n` elements.
  RowSelector(Order<T> order, int64_t n, int64_t k)
      : order_(order),
        k_(k),
        buckets_(ceil_div(4 * k, kWidth)),
        room_(min(n, 4 * k + 2 * kBlock)),
        maxima_(ceil_div(n, kBlock) + min(buckets_, n / kBlock)),
        found(filters(n) ? room_ + kBlock : n) {}

  // Leaves in `found` at least k elements, among them the best k.
  MXOPS_HOT void collect(const T* x, int64_t n) {
    found.clear();
    if (filters(n)) return collect_above(x, n, bound_from_maxima(x, n));
    for_each_vector<T>(
        0, n, [&](int64_t i, auto extent) { store(found.keys + i, order_.keys(load(x + i, extent))); });
    for (int64_t i = 0; i < n; ++i) found.indices[i] = i;
    found.count = n;
  }

 private:
  // Whether there are enough groups for their maxima to give a useful bound.
  bool filters(int64_t n) const { return n / kBlock * kWidth >= k_ + k_ / 2; }

  MXOPS_INLINE Key bound_from_maxima(const T* x, int64_t n) {
    const Order<T> order = order_;
    const int64_t blocks = n / kBlock;
    Keys* maxima = maxima_.data();
    for (int64_t block = 0; block < blocks; ++block) {
      const T* from = x + block * kBlock;
      Keys best = order.keys(load(from));
#pragma GCC unroll 8
      for (int v = 1; v < kDepth; ++v) best = max(best, order.keys(load(from + v * kWidth)));
      maxima[block] = best;
    }
    // About 4k maxima give nearly as good a bound as all of them. Neighbours go to different buckets, so that
    // this holds for sorted rows too.
    const int64_t buckets = min(buckets_, blocks);
    Keys* folded = maxima + blocks;
    std::copy_n(maxima, buckets, folded);
    for (int64_t first = buckets; first < blocks; first += buckets) {
      for (int64_t i = 0, count = min(buckets, blocks - first); i < count; ++i) {
        folded[i] = max(folded[i], maxima[first + i]);
      }
    }
    return find_bound(reinterpret_cast<const Key*>(folded), buckets * kWidth, k_, k_ / 8 + 1);
  }

  MXOPS_INLINE void collect_above(const T* x, int64_t n, Key bound) {
    const Order<T> order = order_;
    const Keys* maxima = maxima_.data();
    const int64_t blocks = n / kBlock;
    const auto reaching = [&](Keys keys) { return uint64_t(movemask(~(keys < bound))); };
    const auto add = [&](int64_t first, uint64_t hits) {
      for (; hits; hits &= hits - 1) {
        const int64_t at = first + __builtin_ctzll(hits);
        found.keys[found.count] = order.key(x + at);
        found.indices[found.count++] = at;
      }
    };
    constexpr int kPart = std::min(kBlock, 64);  // the bits of one word
    constexpr int kBatch =
        64;  // blocks are listed first, so that their misses in cache and in guesses overlap
    for (int64_t first = 0; first < blocks; first += kBatch) {
      uint64_t promising = 0;
      for (int64_t b = min<int64_t>(kBatch, blocks - first); b-- > 0;) {
        promising = 2 * promising + (reaching(maxima[first + b]) != 0);
      }
      for (; promising; promising &= promising - 1) {
        const int64_t start = (first + __builtin_ctzll(promising)) * kBlock;
        for (int part = 0; part < kBlock; part += kPart) {
          uint64_t hits = 0;
#pragma GCC unroll 8
          for (int i = 0; i < kPart; i += kWidth) {
            hits |= reaching(order.keys(load(x + start + part + i))) << i;
          }
          add(start + part, hits);
        }
        // Ties can fill any room. With k elements in hand, a later one has to be strictly better.
        if (found.count > room_ - kBlock && found.count > k_) {
          bound = found.keep_best(k_);
          if (bound == std::numeric_limits<Key>::max()) return;
          ++bound;
        }
      }
    }
    for_each_vector<T>(blocks * kBlock, n, [&](int64_t i, auto extent) {
      add(i, reaching(order.keys(load(x + i, extent))) & ((uint64_t{1} << min<int64_t>(kWidth, n - i)) - 1));
    });
  }

  Order<T> order_;
  int64_t k_, buckets_, room_;
  Scratch<Keys> maxima_;

 public:
  Candidates<Key> found;
};

template <class T>
class Selection {
  using Key = IntOf<T>;
  using Keys = Vec<Key>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int64_t kMostInLanes = 32, kShortRow = 128;

 public:
  explicit Selection(const TopK& args)
      : args_(args),
        x_(static_cast<const T*>(args.x)),
        n_(args.shape.n),
        k_(args.k),
        order_{args.largest ? 0 : -1} {}

  void run() const {
    const auto [outer, n, inner] = args_.shape;
    if (inner == 1) {
      if (n <= kShortRow && k_ <= kMostInLanes && n * k_ <= 1024 && 2 * outer >= kWidth) return short_rows();
      const int64_t parts = min<int64_t>(max_threads(), n / max(kGrain, 16 * k_));
      if (parts > 1 && !shares_evenly(outer)) return split_rows(parts);
    } else if (k_ <= kMostInLanes && n <= (1 << 16) && 2 * inner >= kWidth) {
      return columns();
    }
    whole_rows();
  }

 private:
  // `line` counts through (outer, inner).
  MXOPS_INLINE void write(int64_t line, const T* source, int64_t source_step, auto index_of) const {
    const int64_t inner = args_.shape.inner, k = k_;
    const int64_t first = inner == 1 ? line * k : line / inner * k * inner + line % inner;
    T* values = static_cast<T*>(args_.values) + first;
    int64_t* indices = args_.indices + first;
    for (int64_t j = 0; j < k; ++j) {
      const int64_t index = index_of(j);
      indices[j * inner] = index;
      values[j * inner] = source[index * source_step];
    }
  }

  void whole_rows() const {
    const int64_t inner = args_.shape.inner;
    parallel_for(
        args_.shape.outer * inner, grain_for(kGrain, n_ + 32 * k_ + 256), [&](int64_t begin, int64_t end) {
          RowSelector<T> selector(order_, n_, k_);
          // Columns are copied out several at a time, so that a cache line is fetched once.
          const int64_t batch = inner == 1 ? 1 : min<int64_t>(16, min(inner, end - begin));
          const Scratch<T> copies(inner == 1 ? 0 : batch * n_);
          for (int64_t line = begin, count = 1; line < end; line += count) {
            const T* rows = x_ + line * n_;
            if (inner > 1) {
              count = min(batch, min(end - line, inner - line % inner));
              const T* from = x_ + line / inner * n_ * inner + line % inner;
              for (int64_t j = 0; j < n_; ++j) {
                for (int64_t c = 0; c < count; ++c) copies[c * n_ + j] = from[j * inner + c];
              }
              rows = copies.data();
            }
            for (int64_t c = 0; c < count; ++c) {
              selector.collect(rows + c * n_, n_);
              selector.found.finish(k_, args_.sorted);
              write(line + c, rows + c * n_, 1, [&](int64_t j) { return selector.found.indices[j]; });
            }
          }
        });
  }

  // Each part of a row names its own best k, and the best of those win.
  void split_rows(int64_t parts) const {
    const int64_t rows = args_.shape.outer, length = n_ / parts;
    const Scratch<Key> keys(rows * parts * k_);
    const Scratch<int64_t> indices(rows * parts * k_);
    parallel_for(rows * parts, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % parts * length, size = i % parts + 1 < parts ? length : n_ - first;
        RowSelector<T> selector(order_, size, k_);
        selector.collect(x_ + i / parts * n_ + first, size);
        selector.found.finish(k_, false);
        for (int64_t j = 0; j < k_; ++j) {
          keys[i * k_ + j] = selector.found.keys[j];
          indices[i * k_ + j] = selector.found.indices[j] + first;
        }
      }
    });
    parallel_for(rows, grain_for(kGrain, 32 * k_), [&](int64_t begin, int64_t end) {
      Candidates<Key> all(parts * k_);
      for (int64_t row = begin; row < end; ++row) {
        all.clear();
        all.count = parts * k_;
        std::copy_n(&keys[row * all.count], all.count, all.keys);
        std::copy_n(&indices[row * all.count], all.count, all.indices);
        all.finish(k_, args_.sorted);
        write(row, x_ + row * n_, 1, [&](int64_t j) { return all.indices[j]; });
      }
    });
  }

  // An insertion sort of k places in every lane at once. `values_at(j)` gives element j of each lane's line.
  MXOPS_INLINE void select_in_lanes(auto values_at, Keys* places) const {
    const Order<T> order = order_;
    const int64_t n = n_, k = k_;
    Keys best[kMostInLanes];
    for (int64_t j = 0; j < n; ++j) {
      const Keys key = order.keys(values_at(j)), index = splat(Key(j));
      int64_t slot = min(j, k - 1);
      // Whether the newcomer belongs at `slot` or before it.
      Keys enters = j < k ? splat(Key(-1)) : key > best[slot];
      if (j < k) {
        best[slot] = splat(kLeastKey<Key>);
        places[slot] = index;
      }
      if (j >= 32 * k && !movemask(enters)) continue;  // any earlier, this branch is too hard to predict
      Keys here = best[slot], here_place = places[slot];
      for (; slot > 0; --slot) {
        const Keys before = best[slot - 1], before_place = places[slot - 1], passes = key > before;
        best[slot] = max(here, min(before, key));
        places[slot] = passes ? before_place : (enters ? index : here_place);
        here = before, here_place = before_place, enters = passes;
      }
      best[0] = max(here, key);
      places[0] = enters ? index : here_place;
    }
  }

  void short_rows() const {
    const int64_t rows = args_.shape.outer;
    parallel_for(ceil_div(rows, kWidth), grain_for(kGrain, n_ * (k_ + 8)),
                 [&](int64_t begin, int64_t end) MXOPS_HOT {
                   Vec<Acc<T>> transposed[kShortRow];
                   Keys places[kMostInLanes];
                   for (int64_t first = begin * kWidth; first < min(end * kWidth, rows); first += kWidth) {
                     const int count = min<int64_t>(kWidth, rows - first);
                     load_transposed(x_ + first * n_, count, n_, transposed);
                     select_in_lanes([&](int64_t j) { return transposed[j]; }, places);
                     for (int r = 0; r < count; ++r) {
                       write(first + r, x_ + (first + r) * n_, 1, [&](int64_t j) { return places[j][r]; });
                     }
                   }
                 });
  }

  void columns() const {
    const int64_t inner = args_.shape.inner, strips = ceil_div(inner, kWidth);
    parallel_for(
        args_.shape.outer * strips, grain_for(kGrain, n_ * (k_ + 8)),
        [&](int64_t begin, int64_t end) MXOPS_HOT {
          Keys places[kMostInLanes];
          for (int64_t i = begin; i < end; ++i) {
            const int64_t left = i % strips * kWidth, count = min<int64_t>(kWidth, inner - left);
            const T* x = x_ + i / strips * n_ * inner + left;
            select_in_lanes(
                [&](int64_t j) {
                  return count == kWidth ? load(x + j * inner) : load(x + j * inner, Partial{int(count)});
                },
                places);
            for (int c = 0; c < count; ++c) {
              write(i / strips * inner + left + c, x + c, inner, [&](int64_t j) { return places[j][c]; });
            }
          }
        });
  }

  const TopK& args_;
  const T* x_;
  int64_t n_, k_;
  Order<T> order_;
};

}  // namespace

void run(Target, const TopK& args) {
  visit_number(args.dtype, [&]<class T>(T) { Selection<T>(args).run(); });
}

}  // namespace mxops::cpu
