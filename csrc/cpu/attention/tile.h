// What attention's two directions share: a tile of masked scores, and its dropout.
//
// A tile has a row for each key and a lane for each query. Softmax then needs no sums across lanes, and keys
// and values are read as they lie.
#pragma once

#include <limits>

#include "core/dropout.h"
#include "cpu/parallel.h"
#include "cpu/product/pack.h"
#include "cpu/simd/exp.h"
#include "kernel/attention.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

inline constexpr int64_t kTileQueries = 64, kTileKeys = 48;
inline constexpr int64_t kTileStride = kTileQueries + 16;  // spreads a column over the sets of the cache
inline constexpr int64_t kAttentionGrain = 1 << 18;        // multiplications

template <class S>
inline constexpr S kMasked = -std::numeric_limits<S>::infinity();

// Consecutive rows of one head.
struct Span {
  int64_t batch, head, first, count;

  template <class T>
  Rows<T> of(const Heads& tensor) const {
    return {tensor.at<T>(batch, head, first), tensor.row_stride};
  }
};

// Rows of a head in the accumulator type, each filled up to whole vectors.
template <class S>
class HeadRows {
 public:
  HeadRows(int64_t most_rows, int64_t features)
      : features_(features), stride_(round_up(features, kLanes<S>)), memory_(most_rows * stride_) {}

  Rows<S> rows() const { return {memory_.data(), stride_}; }
  Scalars<S> from_row(int64_t row) const { return {rows()[row], stride_, 1}; }
  Scalars<S> transposed_from_row(int64_t row) const { return {rows()[row], 1, stride_}; }

  void clear(int64_t count) const { std::fill_n(memory_.data(), count * stride_, S{}); }

  void read(DType dtype, const Heads& tensor, Span span) const {
    visit_stored<S>(dtype,
                    [&]<class T>(T) { copy_rows<T>(span.count, features_, span.of<T>(tensor), rows()); });
  }

  MXOPS_HOT void write(DType dtype, const Heads& tensor, Span span, S factor) const {
    visit_stored<S>(dtype, [&]<class T>(T) {
      for (int64_t i = 0; i < span.count; ++i) {
        for_each_vector<S>(0, features_, [&](int64_t j, auto extent) {
          store(span.of<T>(tensor)[i] + j, load(rows()[i] + j) * factor, extent);
        });
      }
    });
  }

 private:
  int64_t features_, stride_;
  Scratch<S> memory_;
};

// A tile's queries in the lanes, with a row for each feature.
template <class S>
class HeadColumns {
 public:
  explicit HeadColumns(int64_t features) : features_(features), memory_(features * kTileStride) {}

  Rows<S> rows() const { return {memory_.data(), kTileStride}; }

  void clear() const { std::fill_n(memory_.data(), features_ * kTileStride, S{}); }

  MXOPS_INLINE void scale(int64_t lane, Vec<S> factor) const {
    for (int64_t d = 0; d < features_; ++d) store(rows()[d] + lane, load(rows()[d] + lane) * factor);
  }

  void read(const HeadRows<S>& from, int64_t count, S factor) const {
    copy_transposed<S>(count, features_, from.rows(), rows());
    for (int64_t lane = 0; factor != 1 && lane < count; lane += kLanes<S>) scale(lane, splat(factor));
  }

  void write(const HeadRows<S>& to, int64_t count) const {
    copy_transposed<S>(features_, count, rows(), to.rows());
  }

 private:
  int64_t features_;
  Scratch<S> memory_;
};

// One bit for each weight of a tile. docs/operators.md defines the stream.
class TileDropout {
  static constexpr int kGroups = kTileQueries / 32;

 public:
  TileDropout(double p, uint64_t seed) : threshold_(core::DropoutRate(p).threshold), seed_(seed) {}

  // `head` counts through the batch.
  __attribute__((noinline, flatten)) void draw(int64_t head, int64_t queries, int64_t first_query,
                                               int64_t first_key, int64_t keys) {
    const uint32_t group = head * ceil_div(queries, 32) + first_query / 32;
    using Pair = Interleaved<Words>;
    static_assert(kGroups == kInterleave);
    for (int64_t k = 0; k < keys; k += kLanes<uint32_t>) {
      core::keep_bits<InterleavedLanes<uint32_t>>(
          seed_, threshold_, Pair::of([&](int) { return iota<uint32_t>() + uint32_t(first_key + k); }),
          Pair::of([&](int g) { return splat(group + g); }))
          .for_each([&](int g, Words bits) { store(words_[g] + k, bits); });
    }
  }

  bool keeps(int64_t key, int64_t query) const { return words_[query / 32][key] >> query % 32 & 1; }

  // A function of a key that tells, for the vector of queries from `lane` on, which are kept.
  template <class S>
  MXOPS_INLINE auto kept_from(int64_t lane) const {
    const auto bits = Mask<S>(splat<std::make_unsigned_t<IntOf<S>>>(1)
                              << (iota<std::make_unsigned_t<IntOf<S>>>() + uint32_t(lane % 32)));
    return [bits, words = words_[lane / 32]](int64_t key) {
      return (splat<IntOf<S>>(words[key]) & bits) == bits;
    };
  }

 private:
  uint64_t threshold_, seed_;
  uint32_t words_[kGroups][kTileKeys] = {};
};

template <class S>
class ScoreTile {
  using Int = IntOf<S>;
  enum class Cover { nothing, part, all };

 public:
  explicit ScoreTile(const Attention& args) : args_(args), memory_(kTileKeys * kTileStride) {}

  Rows<S> rows() const { return {memory_.data(), kTileStride}; }

  // Returns false if every score is masked. An odd number of keys is followed by a masked row.
  bool compute(Span queries, const HeadColumns<S>& query, int64_t first_key, int64_t keys,
               Scalars<S> key) const {
    const Cover cover = write_mask(queries, first_key, keys);
    if (cover == Cover::all) return false;
    multiply_block(keys, queries.count, args_.features, key, query.rows(), rows(), cover == Cover::part);
    if (args_.causal) {
      for (int64_t k = max<int64_t>(0, queries.first - first_key + 1); k < keys; ++k) {
        const Int earlier = first_key + k - queries.first;
        for (Int lane = 0; lane < earlier; lane += kLanes<S>) {
          store(rows()[k] + lane, iota<Int>() < earlier - lane ? splat(kMasked<S>) : load(rows()[k] + lane));
        }
      }
    }
    if (keys % 2) std::fill_n(rows()[keys], kTileQueries, kMasked<S>);
    return true;
  }

 private:
  // Writes the mask into the tile if it covers a part.
  Cover write_mask(Span queries, int64_t first_key, int64_t keys) const {
    using Kind = AttentionMask::Kind;
    const Kind kind = args_.mask.kind;
    if (kind == Kind::none) return Cover::nothing;
    if (kind == Kind::boolean) return write_boolean(queries, first_key, keys);
    visit_stored<S>(kind == Kind::like_query ? args_.dtype : DType::float32, [&]<class T>(T) {
      const int64_t step = args_.mask.key_stride;
      const Rows<const T> mask = queries.of<T>(args_.mask.rows).from(0, first_key * step);
      if (step == 1) return copy_transposed<T>(queries.count, keys, mask, rows());
      for (int64_t k = 0; k < keys; ++k) {
        std::fill_n(rows()[k], kTileQueries, S{});
        for (int64_t q = 0; q < queries.count; ++q) rows()[k][q] = load_one(mask[q] + k * step);
      }
    });
    for (int64_t k = 0; k < keys; ++k) {
      const auto is_masked = [](S value) { return value == kMasked<S>; };
      if (!std::all_of(rows()[k], rows()[k] + queries.count, is_masked)) return Cover::part;
    }
    return Cover::all;
  }

  static MXOPS_INLINE uint32_t bits_of(const uint8_t* flags, int64_t step, int count) {
    uint32_t bits = 0;
    int i = 0;
    for (; step == 1 && i + 8 <= count; i += 8) {
      // The top bit of each byte says that it is not 0, and the product gathers those.
      const uint64_t bytes = load_bytes<uint64_t>(flags + i), low = 0x7F7F7F7F7F7F7F7F;
      bits |= uint32_t(((((bytes & low) + low) | bytes) & ~low) * 0x0002040810204081 >> 56) << i;
    }
    for (; i < count; ++i) bits |= uint32_t(flags[i * step] != 0) << i;
    return bits;
  }

  MXOPS_HOT Cover write_boolean(Span queries, int64_t first_key, int64_t keys) const {
    const int64_t step = args_.mask.key_stride;
    const Rows<uint8_t> mask = queries.of<uint8_t>(args_.mask.rows);
    Int words[ceil_div(kTileKeys, 32)][kTileQueries] = {};
    bool shows = false, hides = false;
    for (int64_t k = 0; k < keys; k += 32) {
      const int count = min<int64_t>(32, keys - k);
      for (int64_t q = 0; q < queries.count; ++q) {
        const uint32_t bits =
            q && !mask.stride ? words[k / 32][0] : bits_of(mask[q] + (first_key + k) * step, step, count);
        words[k / 32][q] = bits;
        shows |= bits != 0;
        hides |= bits != ~0u >> (32 - count);
      }
    }
    if (!shows || !hides) return shows ? Cover::nothing : Cover::all;
    for (int64_t k = 0; k < keys; ++k) {
      const Mask<S> bit = splat<Int>(1u << k % 32);
      for (int64_t lane = 0; lane < queries.count; lane += kLanes<S>) {
        store(rows()[k] + lane, where((load(words[k / 32] + lane) & bit) == 0, splat(kMasked<S>)));
      }
    }
    return Cover::part;
  }

  const Attention& args_;
  Scratch<S> memory_;
};

// The keys that a tile of queries can see.
inline int64_t visible_keys(const Attention& args, Span queries) {
  return args.causal ? min(args.keys, queries.first + queries.count) : args.keys;
}

template <class S>
S* statistics_of(const Attention& args, Span queries) {
  return static_cast<S*>(args.statistics) +
         2 * ((queries.batch * args.heads + queries.head) * args.queries + queries.first);
}

// Multiplications for one head of keys, roughly.
inline int64_t cost_of_key_head(const Attention& args) {
  return args.group() * (args.queries + 8) * args.keys * (args.features + args.value_features + 16);
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
