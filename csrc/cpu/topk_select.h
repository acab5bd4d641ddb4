// Selection and sorting of integer keys, the largest first. Everything here is stable and takes linear time.
#pragma once

#include <limits>

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <class Key>
inline constexpr Key kLeastKey = std::numeric_limits<Key>::min();

template <class Key>
MXOPS_INLINE int64_t count_above(const Key* keys, int64_t n, Key bound) {
  constexpr int64_t kStretch = int64_t{1} << 30;  // a 32-bit counter cannot overflow
  int64_t count = 0;
  for (int64_t first = 0; first < n; first += kStretch) {
    count -= sum_vectors<Key>(min(kStretch, n - first), [&](int64_t i, auto extent) {
      return Vec<Key>(fill_rest(load(keys + first + i, extent), extent, kLeastKey<Key>) > bound);
    });
  }
  return count;
}

// A bound that at least k of the keys reach. Either at most k + slack reach it, or fewer than k pass it.
// Bisection on the key's value: at most one pass for each bit, with no branch that depends on the order.
template <class Key>
MXOPS_HOT Key find_bound(const Key* keys, int64_t n, int64_t k, int64_t slack) {
  using V = Vec<Key>;
  const auto some_key = [&](int64_t i, auto extent) {
    return fill_rest(load(keys + i, extent), extent, keys[0]);
  };
  Key low = min_lane(fold_vectors<Key>(n, splat(keys[0]), min<V>, some_key));
  Key high = max_lane(fold_vectors<Key>(n, splat(keys[0]), max<V>, some_key));
  for (int64_t reaching = n; low < high && reaching > k + slack;) {
    const Key middle = (low >> 1) + (high >> 1) + (low & high & 1);
    const int64_t above = count_above(keys, n, middle);
    const bool enough = above >= k;
    low = enough ? middle + 1 : low;
    high = enough ? high : middle;
    reaching = enough ? above : reaching;
  }
  return low;
}

// Keys with the positions they came from, in the order of those positions until they are sorted.
template <class Key>
class Candidates {
  static constexpr int64_t kRankLimit =
      16 * kLanes<Key>;  // up to here, comparing all pairs is the fastest sort

 public:
  explicit Candidates(int64_t capacity)
      : capacity_(capacity + kLanes<Key>), key_memory_(2 * capacity_), index_memory_(2 * capacity_) {
    clear();
  }

  Key* keys;
  int64_t* indices;
  int64_t count;

  void clear() {
    spare_keys_ = (keys = key_memory_.data()) + capacity_;
    spare_indices_ = (indices = index_memory_.data()) + capacity_;
    count = 0;
  }

  // Drops all but the best k, and keeps the order. Returns a bound that all of them reach.
  Key keep_best(int64_t k) {
    const Key bound = find_bound(keys, count, k, 0);
    int64_t ties = k - count_above(keys, count, bound), kept = 0;
    for (int64_t i = 0, n = count; i < n; ++i) {
      const Key key = keys[i];
      keys[kept] = key;
      indices[kept] = indices[i];
      const bool tie = key == bound;
      ties -= tie;
      kept += (key > bound) | (tie & (ties >= 0));
    }
    count = k;
    return bound;
  }

  // Leaves the positions of the best k at the front of `indices`, best first if `sorted`.
  void finish(int64_t k, bool sorted) {
    if (count > k && (!sorted || count > min(kRankLimit, 2 * k + 16))) keep_best(k);
    if (sorted) count <= kRankLimit ? sort_by_rank() : sort_by_digits();
  }

 private:
  MXOPS_HOT void sort_by_rank() {
    constexpr int kWidth = kLanes<Key>;
    const int64_t n = count;
    store(keys + n, Vec<Key>{});
    for (int64_t first = 0; first < n; first += kWidth) {
      const Vec<Key> mine = load(keys + first);
      const int64_t last = min(first + kWidth, n);
      // The rank counts earlier keys that are no smaller, and later keys that are larger.
      Vec<Key> rank = splat(Key(first));
      for (int64_t j = 0; j < first; ++j) rank += mine > keys[j];
      for (int64_t j = first; j < last; ++j) {
        rank -= (keys[j] > mine) | ((keys[j] == mine) & (iota<Key>() > Key(j - first)));
      }
      for (int64_t j = last; j < n; ++j) rank -= keys[j] > mine;
      Key ranks[kWidth];
      store(ranks, rank);
      for (int64_t j = first; j < last; ++j) spare_indices_[ranks[j - first]] = indices[j];
    }
    std::swap(indices, spare_indices_);
  }

  // Least significant digit first, over only the bits in which the keys differ.
  void sort_by_digits() {
    using Unsigned = std::make_unsigned_t<Key>;
    const int64_t n = count;
    const Unsigned top = *std::max_element(keys, keys + n);
    uint64_t differing = 0;
    for (int64_t i = 0; i < n; ++i) differing |= Unsigned(top - keys[i]);
    if (!differing) return;
    const int lowest = __builtin_ctzll(differing), bits = 64 - __builtin_clzll(differing) - lowest;
    constexpr int kMostBits = 11;
    const int digit_bits = ceil_div(bits, ceil_div(bits, n < 2048 ? 8 : kMostBits)),
              buckets = 1 << digit_bits;
    for (int shift = lowest; shift < lowest + bits; shift += digit_bits) {
      const auto digit = [&](Key key) { return Unsigned(top - key) >> shift & (buckets - 1); };
      int64_t next[1 << kMostBits];
      std::fill_n(next, buckets, 0);
      for (int64_t i = 0; i < n; ++i) ++next[digit(keys[i])];
      for (int64_t bucket = 0, start = 0; bucket < buckets; ++bucket)
        start += std::exchange(next[bucket], start);
      for (int64_t i = 0; i < n; ++i) {
        const int64_t place = next[digit(keys[i])]++;
        spare_keys_[place] = keys[i];
        spare_indices_[place] = indices[i];
      }
      std::swap(keys, spare_keys_);
      std::swap(indices, spare_indices_);
    }
  }

  int64_t capacity_;
  Scratch<Key> key_memory_;
  Scratch<int64_t> index_memory_;
  Key* spare_keys_;
  int64_t* spare_indices_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
