// A quicksort that leaves ties in the order in which torch's unstable sort does, so that the switch changes
// no index. That takes the pivots and swaps of GCC's std::sort. Here comparisons are made a vector at a time
// and kept as bits, which spares the mispredicted branches.
#include "kernel/sort.h"

#include <numeric>

#include "cpu/order.h"
#include "cpu/parallel.h"

namespace mxops::cpu {
namespace {

template <class Key>
class RowSorter {
  static constexpr int kWidth = kLanes<Key>, kShort = 16, kWord = 64;

 public:
  explicit RowSorter(int64_t n)
      : keys(n + kWord), places_(n), n_(n), not_below_(n / kWord + 2), not_above_(n / kWord + 2) {
    std::fill_n(&keys[n], kWord, 0);
  }

  // Lists the places in the order of their keys.
  void sort(int64_t* indices) const {
    for (int64_t i = 0; i < n_; ++i) places_[i] = i;
    sort_range(0, n_, 2 * (63 - __builtin_clzll(n_)), indices);
  }

  Scratch<Key> keys;

 private:
  MXOPS_INLINE void swap(int64_t i, int64_t j) const {
    std::swap(keys[i], keys[j]);
    std::swap(places_[i], places_[j]);
  }

  void sort_range(int64_t first, int64_t last, int levels, int64_t* indices) const {
    while (last - first > kShort) {
      if (levels-- == 0) return sort_by_heap(first, last, indices);
      const int64_t cut = partition(first, last);
      sort_range(cut, last, levels, indices);
      last = cut;
    }
    sort_by_rank(first, last - first, indices);
  }

  // Pairs keys that are not below the pivot, from the left, with those not above it, from the right.
  MXOPS_HOT int64_t partition(int64_t first, int64_t last) const {
    const int64_t n = last - first, left = first + 1, middle = first + n / 2, right = last - 1;
    const bool rises = keys[left] < keys[middle], rises_again = keys[middle] < keys[right],
               gains = keys[left] < keys[right];
    swap(first, rises ? (rises_again ? middle
                         : gains     ? right
                                     : left)
                      : (gains         ? left
                         : rises_again ? right
                                       : middle));
    const Vec<Key> pivot = splat(keys[first]);
    const int64_t words = ceil_div(n, kWord);
    for (int64_t word = 0; word < words; ++word) {
      uint64_t below = 0, above = 0;
      MXOPS_UNROLL
      for (int i = 0; i < kWord; i += kWidth) {
        const Vec<Key> part = load(&keys[first + word * kWord + i]);
        below |= uint64_t(movemask(part < pivot)) << i;
        above |= uint64_t(movemask(part > pivot)) << i;
      }
      not_below_[word] = ~below, not_above_[word] = ~above;
    }
    // Neither search can run off its end: the pivot stops one, and the largest of the three the other.
    not_below_[words] = 1;
    int64_t low_word = 0, high_word = words - 1, swapped = n;
    uint64_t low_bits = not_below_[0] & ~uint64_t{1},
             high_bits = not_above_[high_word] & ~uint64_t{0} >> (words * kWord - n);
    while (true) {
      while (!low_bits) low_bits = not_below_[++low_word];
      while (!high_bits) high_bits = not_above_[--high_word];
      const int top = 63 - __builtin_clzll(high_bits);
      const int64_t low = low_word * kWord + __builtin_ctzll(low_bits), high = high_word * kWord + top;
      if (low >= high) return first + min(low, swapped);
      swap(first + low, first + (swapped = high));
      low_bits &= low_bits - 1;
      high_bits ^= uint64_t{1} << top;
    }
  }

  // Stable, like the insertion sort that it stands for.
  MXOPS_HOT void sort_by_rank(int64_t first, int count, int64_t* indices) const {
    constexpr int kVectors = ceil_div(kShort, kWidth);
    Vec<Key> ranks[kVectors] = {};
    for (int j = 0; j < count; ++j) {
      MXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vec<Key> is_later = iota<Key>() + v * kWidth > j;
        ranks[v] -= load(&keys[first + v * kWidth]) > splat(keys[first + j]) + is_later;
      }
    }
    Key rank_of[kVectors * kWidth];
    __builtin_memcpy(rank_of, ranks, sizeof(ranks));
    for (int j = 0; j < count; ++j) indices[first + rank_of[j]] = places_[first + j];
  }

  // Only input that defeats the pivots comes here.
  void sort_by_heap(int64_t first, int64_t last, int64_t* indices) const {
    const auto is_less = [&](int64_t i, int64_t j) { return keys[i] < keys[j]; };
    std::iota(indices + first, indices + last, first);
    std::partial_sort(indices + first, indices + last, indices + last, is_less);
    for (int64_t i = first; i < last; ++i) indices[i] = places_[indices[i]];
  }

  Scratch<int32_t> places_;
  int64_t n_;
  Scratch<uint64_t> not_below_, not_above_;
};

}  // namespace

void run(Target, const Sort& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    parallel_for(args.rows, grain_for(2048, args.n), [&](int64_t begin, int64_t end) {
      const Order<T> order{args.descending ? -1 : 0};
      const RowSorter<IntOf<T>> sorter(args.n);
      for (int64_t row = begin; row < end; ++row) {
        const T* x = static_cast<const T*>(args.x) + row * args.n;
        T* values = static_cast<T*>(args.values) + row * args.n;
        int64_t* indices = args.indices + row * args.n;
        for_each_vector<T>(0, args.n, [&](int64_t i, auto extent) {
          store(&sorter.keys[i], order.keys(load(x + i, extent)));
        });
        sorter.sort(indices);
        for (int64_t i = 0; i < args.n; ++i) values[i] = x[indices[i]];
      }
    });
  });
}

}  // namespace mxops::cpu
