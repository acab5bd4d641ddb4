// Attention's forward pass, with softmax carried from one tile of keys to the next.
#include "cpu/attention/tile.h"

namespace mxops::cpu {
namespace {

// One thread's work on tiles of queries.
template <class S>
class TiledForward {
  using V = Vec<S>;

 public:
  explicit TiledForward(const Attention& args)
      : args_(args),
        key_(args.keys, args.features),
        value_(args.keys, args.value_features),
        query_rows_(kTileQueries, args.features),
        result_rows_(kTileQueries, args.value_features),
        query_(args.features),
        result_(args.value_features),
        scores_(args),
        dropout_(args.dropout_p, args.seed) {}

  void read_keys(int64_t batch, int64_t key_head) {
    const Span all{batch, key_head, 0, visible_keys(args_, {0, 0, 0, args_.queries})};
    key_.read(args_.dtype, args_.key, all);
    value_.read(args_.dtype, args_.value, all);
  }

  void attend(Span queries) {
    query_rows_.read(args_.dtype, args_.query, queries);
    query_.read(query_rows_, queries.count, args_.scale);
    result_.clear();
    std::fill_n(peak_, kTileQueries, kMasked<S>);
    std::fill_n(sum_, kTileQueries, S{});
    for (int64_t first = 0, end = visible_keys(args_, queries); first < end; first += kTileKeys) {
      const int64_t keys = min(kTileKeys, end - first);
      if (!scores_.compute(queries, query_, first, keys, key_.from_row(first))) continue;
      if (args_.dropout_p > 0) {
        dropout_.draw(queries.batch * args_.heads + queries.head, args_.queries, queries.first, first, keys);
        exponentiate<true>(queries.count, keys);
      } else {
        exponentiate<false>(queries.count, keys);
      }
      multiply_block(args_.value_features, queries.count, keys, value_.transposed_from_row(first),
                     scores_.rows(), result_.rows(), true);
    }
    S* statistics = statistics_of<S>(args_, queries);
    for (int64_t q = 0; q < kTileQueries; ++q) {
      if (sum_[q] == 0) peak_[q] = 0, sum_[q] = 1;  // every key is masked, which gives zeros
      if (q < queries.count) statistics[2 * q] = peak_[q], statistics[2 * q + 1] = sum_[q];
    }
    for (int64_t lane = 0; lane < queries.count; lane += kLanes<S>)
      result_.scale(lane, 1 / load(sum_ + lane));
    result_.write(result_rows_, queries.count);
    result_rows_.write(args_.dtype, args_.result, queries, core::DropoutRate(args_.dropout_p).factor);
  }

 private:
  // Turns the scores into weights relative to the largest score so far.
  template <bool Drops>
  __attribute__((noinline, flatten)) void exponentiate(int64_t queries, int64_t keys) {
    using Pair = Interleaved<V>;
    for (int64_t lane = 0; lane < queries; lane += kLanes<S>) {
      const Rows<S> column{scores_.rows().data + lane, kTileStride};
      const V before = load(peak_ + lane);
      V even = before, odd = before;
      for (int64_t k = 0; k < keys; k += 2)
        even = max(load(column[k]), even), odd = max(load(column[k + 1]), odd);
      const V peak = max(even, odd), shift = where(peak != kMasked<S>, peak);
      const auto start = [&](int64_t k) {
        return start_exp(Pair::of([&](int i) { return load(column[k + i]) - shift; }));
      };
      const auto kept = dropout_.template kept_from<S>(lane);
      V sum{};
      for (int64_t k = 0; k < keys; k += 2) {
        const Pair weights = start(k).finish();
        sum += weights.sum();
        weights.for_each(
            [&](int i, V weight) { store(column[k + i], Drops ? where(kept(k + i), weight) : weight); });
      }
      const V fade = exp_nonpositive(before - shift);
      store(peak_ + lane, peak);
      store(sum_ + lane, fma(load(sum_ + lane), fade, sum));
      if (movemask((peak != before) & (before != kMasked<S>))) result_.scale(lane, fade);
    }
  }

  const Attention& args_;
  HeadRows<S> key_, value_, query_rows_, result_rows_;
  HeadColumns<S> query_, result_;
  ScoreTile<S> scores_;
  TileDropout dropout_;
  S peak_[kTileQueries], sum_[kTileQueries];
};

template <class S>
void attend_in_tiles(const Attention& args) {
  const int64_t key_heads = args.batch * args.key_heads, per_head = ceil_div(args.queries, kTileQueries);
  const int64_t tiles = args.group() * per_head, parts = min(tiles, ceil_div(4 * max_threads(), key_heads));
  parallel_jobs(
      key_heads * parts, grain_for(kAttentionGrain * parts, cost_of_key_head(args)), [&](auto next_job) {
        TiledForward<S> forward(args);
        for (int64_t job, held = -1; next_job(job); held = job / parts) {
          const int64_t batch = job / parts / args.key_heads, key_head = job / parts % args.key_heads;
          if (held != job / parts) forward.read_keys(batch, key_head);
          for (int64_t tile = job % parts; tile < tiles; tile += parts) {
            const int64_t first = tile % per_head * kTileQueries;
            forward.attend({batch, key_head * args.group() + tile / per_head, first,
                            min(kTileQueries, args.queries - first)});
          }
        }
      });
}

// One query at a time, as in decoding.
template <class T>
class SingleQuery {
  using S = Acc<T>;
  using V = Vec<S>;
  static constexpr int kWidth = kLanes<T>;

 public:
  explicit SingleQuery(const Attention& args) : args_(args), scores_(round_up(args.keys, kWidth)) {}

  __attribute__((noinline, flatten)) void attend(Span query) const {
    const Span keys{query.batch, query.head / args_.group(), 0, visible_keys(args_, query)};
    score(query.of<T>(args_.query).data, keys.of<T>(args_.key), keys.count);
    add_mask(query, keys.count);
    const int64_t padded = round_up(keys.count, kWidth);
    std::fill(&scores_[keys.count], &scores_[padded], kMasked<S>);
    V largest = splat(kMasked<S>), total{};
    for (int64_t k = 0; k < padded; k += kWidth) largest = max(load(&scores_[k]), largest);
    const S peak = max_lane(largest) == kMasked<S> ? 0 : max_lane(largest);
    for (int64_t k = 0; k < padded; k += kWidth) {
      const V weights = exp_nonpositive(load(&scores_[k]) - peak);
      store(&scores_[k], weights);
      total += weights;
    }
    const S sum = sum_lanes(total) == 0 ? 1 : sum_lanes(total);
    S* statistics = statistics_of<S>(args_, query);
    statistics[0] = peak, statistics[1] = sum;
    weigh(keys.of<T>(args_.value), keys.count, 1 / sum, query.of<T>(args_.result).data);
  }

 private:
  MXOPS_INLINE void score(const T* query, Rows<T> key, int64_t keys) const {
    for (int64_t k = 0; k < keys; k += kWidth) {
      V sums[kWidth] = {};
      const int64_t last = min<int64_t>(kWidth, keys - k) - 1;
      const auto add = [&](int64_t d, auto extent) {
        const V part = load(query + d, extent) * S(args_.scale);
        const T* row = key[k] + d;
        MXOPS_UNROLL
        for (int i = 0; i < kWidth; row += i++ < last ? key.stride : 0) {
          prefetch(row, 2 * kWidth * key.stride * sizeof(T));
          sums[i] = fma(part, load(row, extent), sums[i]);
        }
      };
      int64_t d = 0;
      for (; d + kWidth <= args_.features; d += kWidth) add(d, Full{});
      if (d < args_.features) add(d, Partial{int(args_.features - d)});
      transpose(sums);
      MXOPS_UNROLL
      for (int i = 1; i < kWidth; ++i) sums[0] += sums[i];
      store(&scores_[k], sums[0]);
    }
  }

  MXOPS_INLINE void add_mask(Span query, int64_t keys) const {
    using Kind = AttentionMask::Kind;
    const auto add = [&]<class M>(M, auto value_of) {
      const M* mask = query.of<M>(args_.mask.rows).data;
      for (int64_t k = 0; k < keys; ++k) scores_[k] += value_of(mask + k * args_.mask.key_stride);
    };
    if (args_.mask.kind == Kind::boolean)
      add(uint8_t{}, [](const uint8_t* shown) { return *shown ? 0 : kMasked<S>; });
    if (args_.mask.kind == Kind::like_query) add(T{}, load_one<T>);
    if (args_.mask.kind == Kind::accumulator) add(S{}, load_one<S>);
  }

  MXOPS_INLINE void weigh(Rows<T> value, int64_t keys, S factor, T* result) const {
    const auto sum_columns = [&]<int Vectors>(int64_t d, auto extent) {
      constexpr int64_t kStretch = 128;  // long sums are cut, for their accuracy
      V totals[Vectors] = {};
      for (int64_t first = 0; first < keys; first += kStretch) {
        V sums[Vectors] = {};
        for (int64_t k = first; k < min(keys, first + kStretch); ++k) {
          MXOPS_UNROLL
          for (int v = 0; v < Vectors; ++v) {
            if (v * kWidth * sizeof(T) % 64 == 0)
              prefetch(value[k] + d + v * kWidth, 16 * value.stride * sizeof(T));
            sums[v] = fma(splat(scores_[k]), load(value[k] + d + v * kWidth, extent), sums[v]);
          }
        }
        MXOPS_UNROLL
        for (int v = 0; v < Vectors; ++v) totals[v] += sums[v];
      }
      for (int v = 0; v < Vectors; ++v) store(result + d + v * kWidth, totals[v] * factor, extent);
      return Vectors * kWidth;
    };
    const int64_t n = args_.value_features;
    int64_t d = 0;
    while (d + 8 * kWidth <= n) d += sum_columns.template operator()<8>(d, Full{});
    if (d + 4 * kWidth <= n) d += sum_columns.template operator()<4>(d, Full{});
    for_each_vector<T>(d, n,
                       [&](int64_t at, auto extent) { sum_columns.template operator()<1>(at, extent); });
  }

  const Attention& args_;
  Scratch<S> scores_;
};

template <class T>
void attend_singly(const Attention& args) {
  const int64_t cost = 8 * (args.keys + 16) * (args.features + args.value_features);
  parallel_for(
      args.batch * args.heads * args.queries, grain_for(kAttentionGrain, cost),
      [&](int64_t begin, int64_t end) {
        const SingleQuery<T> single(args);
        for (int64_t i = begin; i < end; ++i) {
          single.attend({i / args.queries / args.heads, i / args.queries % args.heads, i % args.queries, 1});
        }
      });
}

}  // namespace

void run(Target, const Attention& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    args.goes_by_query() ? attend_singly<T>(args) : attend_in_tiles<Acc<T>>(args);
  });
}

void run(Target, const AttentionKept& args) {
  const int64_t per_head = ceil_div(args.queries, kTileQueries);
  parallel_for(args.heads * per_head, grain_for(1024, args.keys), [&](int64_t begin, int64_t end) {
    TileDropout dropout(args.dropout_p, args.seed);
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t head = tile / per_head, first_query = tile % per_head * kTileQueries;
      for (int64_t first = 0; first < args.keys; first += kTileKeys) {
        const int64_t keys = min(kTileKeys, args.keys - first);
        dropout.draw(head, args.queries, first_query, first, keys);
        for (int64_t q = 0; q < min(kTileQueries, args.queries - first_query); ++q) {
          bool* row = args.kept + (head * args.queries + first_query + q) * args.keys + first;
          for (int64_t k = 0; k < keys; ++k) row[k] = dropout.keeps(k, q);
        }
      }
    }
  });
}

}  // namespace mxops::cpu
