// Attention's backward pass. It computes each tile's weights again, and draws their dropout again.
#include "cpu/attention/tile.h"

namespace mxops::cpu {
namespace {

// One thread's work. Every gradient is summed tile by tile in ascending order, however the work is split.
template <class S>
class TiledBackward {
  using V = Vec<S>;

 public:
  explicit TiledBackward(const AttentionBackward& args)
      : args_(args),
        forward_(args.forward),
        factor_(core::DropoutRate(forward_.dropout_p).factor),
        key_(forward_.keys, forward_.features),
        value_(forward_.keys, forward_.value_features),
        grad_key_(forward_.keys, forward_.features),
        grad_value_(forward_.keys, forward_.value_features),
        query_rows_(kTileQueries, forward_.features),
        grad_rows_(kTileQueries, forward_.value_features),
        result_rows_(kTileQueries, forward_.value_features),
        query_(forward_.features),
        grad_query_(forward_.features),
        grad_(forward_.value_features),
        result_(forward_.value_features),
        weights_(forward_),
        grad_memory_(kTileKeys * kTileStride),
        dropout_(forward_.dropout_p, forward_.seed) {}

  // Takes `keys` of one head through every `step`th tile of queries from `first_tile` on.
  void run(Span keys, int64_t first_tile, int64_t step, bool for_queries, bool for_keys) {
    key_.read(forward_.dtype, forward_.key, keys);
    value_.read(forward_.dtype, forward_.value, keys);
    if (for_keys) grad_key_.clear(keys.count), grad_value_.clear(keys.count);
    const int64_t per_head = ceil_div(forward_.queries, kTileQueries);
    for (int64_t tile = first_tile; tile < forward_.group() * per_head; tile += step) {
      const int64_t first = tile % per_head * kTileQueries;
      const Span queries{keys.batch, keys.head * forward_.group() + tile / per_head, first,
                         min(kTileQueries, forward_.queries - first)};
      if (visible_keys(forward_, queries) > keys.first) run_queries(queries, keys, for_queries, for_keys);
    }
    if (for_keys && args_.grad_key.data)
      grad_key_.write(forward_.dtype, args_.grad_key, keys, forward_.scale);
    if (for_keys && args_.grad_value.data) grad_value_.write(forward_.dtype, args_.grad_value, keys, factor_);
  }

 private:
  Rows<S> grad_scores() const { return {grad_memory_.data(), kTileStride}; }

  void run_queries(Span queries, Span all_keys, bool for_queries, bool for_keys) {
    read_queries(queries);
    for_queries &= args_.grad_query.data != nullptr;
    if (for_queries) grad_query_.clear();
    const int64_t end = min(all_keys.count, visible_keys(forward_, queries) - all_keys.first),
                  n = queries.count;
    for (int64_t k = 0; k < end; k += kTileKeys) {
      const int64_t keys = min(kTileKeys, end - k), first_key = all_keys.first + k;
      if (!weights_.compute(queries, query_, first_key, keys, key_.from_row(k))) continue;
      multiply_block(keys, n, forward_.value_features, value_.from_row(k), grad_.rows(), grad_scores(),
                     false);
      if (keys % 2) std::fill_n(grad_scores()[keys], kTileQueries, S{});
      if (forward_.dropout_p > 0) {
        dropout_.draw(queries.batch * forward_.heads + queries.head, forward_.queries, queries.first,
                      first_key, keys);
        differentiate_softmax<true>(n, keys);
      } else {
        differentiate_softmax<false>(n, keys);
      }
      if (for_queries) {
        multiply_block(forward_.features, n, keys, key_.transposed_from_row(k), grad_scores(),
                       grad_query_.rows(), true);
      }
      if (!for_keys) continue;
      if (args_.grad_value.data) {
        multiply_block<S>(keys, forward_.value_features, n, {weights_.rows().data, kTileStride, 1},
                          grad_rows_.rows(), grad_value_.rows().from(k), true);
      }
      if (args_.grad_key.data) {
        multiply_block<S>(keys, forward_.features, n, {grad_scores().data, kTileStride, 1},
                          query_rows_.rows(), grad_key_.rows().from(k), true);
      }
      if (args_.grad_mask.data) add_to_mask(queries, first_key, keys);
    }
    if (!for_queries) return;
    grad_query_.write(query_rows_, n);
    query_rows_.write(forward_.dtype, args_.grad_query, queries, forward_.scale);
  }

  void read_queries(Span queries) {
    query_rows_.read(forward_.dtype, forward_.query, queries);
    grad_rows_.read(forward_.dtype, args_.grad, queries);
    result_rows_.read(forward_.dtype, forward_.result, queries);
    query_.read(query_rows_, queries.count, forward_.scale);
    grad_.read(grad_rows_, queries.count, 1);
    result_.read(result_rows_, queries.count, 1);
    for (int64_t lane = 0; lane < queries.count; lane += kLanes<S>) {
      // Summed like the weights' gradient, so that the two cancel exactly where one key has all the weight.
      V sum{};
      for (int64_t d = 0; d < forward_.value_features; ++d) {
        sum = fma(load(result_.rows()[d] + lane), load(grad_.rows()[d] + lane), sum);
      }
      store(mean_grad_ + lane, sum);
      if (factor_ != 1) grad_.scale(lane, splat(factor_));
    }
    const S* statistics = statistics_of<S>(forward_, queries);
    for (int64_t q = 0; q < queries.count; ++q)
      peak_[q] = statistics[2 * q], inverse_sum_[q] = 1 / statistics[2 * q + 1];
  }

  // Turns the scores into the kept weights, and the weights' gradient into that of the scores.
  template <bool Drops>
  __attribute__((noinline, flatten)) void differentiate_softmax(int64_t queries, int64_t keys) const {
    for (int64_t lane = 0; lane < queries; lane += kLanes<S>) {
      const Rows<S> scores{weights_.rows().data + lane, kTileStride},
          grads{grad_memory_.data() + lane, kTileStride};
      const V peak = load(peak_ + lane), inverse_sum = load(inverse_sum_ + lane),
              mean = load(mean_grad_ + lane);
      const auto kept = dropout_.template kept_from<S>(lane);
      for (int64_t k = 0; k < keys; k += 2) {
        // Another kernel's forward pass may have rounded the peak differently.
        const auto below_peak = [&](int i) { return min(V{}, load(scores[k + i]) - peak); };
        exp_nonpositive(Interleaved<V>::of(below_peak)).for_each([&](int i, V weight) {
          const Mask<S> keep = Drops ? kept(k + i) : splat<IntOf<S>>(-1);
          weight *= inverse_sum;
          store(grads[k + i], weight * (where(keep, load(grads[k + i])) - mean));
          store(scores[k + i], where(keep, weight));
        });
      }
    }
  }

  void add_to_mask(Span queries, int64_t first_key, int64_t keys) const {
    const Rows<S> turned{weights_.rows().data, kTileKeys};  // the weights are spent
    copy_transposed<S>(keys, queries.count, grad_scores(), turned);
    for (int64_t q = 0; q < queries.count; ++q) {
      S* to = queries.of<S>(args_.grad_mask)[q] + first_key;
      for_each_vector<S>(0, keys, [&](int64_t k, auto extent) {
        store(to + k, load(to + k, extent) + load(turned[q] + k), extent);
      });
    }
  }

  const AttentionBackward& args_;
  const Attention& forward_;
  S factor_;
  HeadRows<S> key_, value_, grad_key_, grad_value_, query_rows_, grad_rows_, result_rows_;
  HeadColumns<S> query_, grad_query_, grad_, result_;
  ScoreTile<S> weights_;
  Scratch<S> grad_memory_;
  TileDropout dropout_;
  S peak_[kTileQueries] = {}, inverse_sum_[kTileQueries] = {}, mean_grad_[kTileQueries] = {};
};

template <class S>
void differentiate(const AttentionBackward& args) {
  const Attention& forward = args.forward;
  const int64_t key_heads = forward.batch * forward.key_heads, threads = max_threads();
  const int64_t grain = grain_for(kAttentionGrain, 2 * cost_of_key_head(forward));
  // With too few heads for the threads, queries and keys get a pass each: seven products in place of five.
  const bool splits = grain == 1 && 7 * key_heads < 5 * ceil_div(key_heads, threads) * threads;
  const int64_t parts = splits ? ceil_div(2 * threads, key_heads) : 0, jobs_per_head = splits ? 2 * parts : 1;
  parallel_jobs(key_heads * jobs_per_head, grain, [&](auto next_job) {
    TiledBackward<S> backward(args);
    for (int64_t job; next_job(job);) {
      const int64_t head = job % key_heads, part = job / key_heads;
      Span keys{head / forward.key_heads, head % forward.key_heads, 0, forward.keys};
      if (!splits) {
        backward.run(keys, 0, 1, true, true);
      } else if (part >= parts) {
        if (args.grad_query.data) backward.run(keys, part - parts, parts, true, false);
      } else {
        const int64_t share = round_up(ceil_div(forward.keys, parts), kTileKeys);
        keys.first = part * share;
        keys.count = min(share, forward.keys - keys.first);
        if (keys.count > 0) backward.run(keys, 0, 1, false, true);
      }
    }
  });
}

}  // namespace

void run(Target, const AttentionBackward& args) {
  if (!args.forward.goes_by_query()) {
    return args.forward.dtype == DType::float64 ? differentiate<double>(args) : differentiate<float>(args);
  }
  // Forward rounded the scores otherwise than tiles do, so the weights here would not add up to 1.
  const int64_t heads = args.forward.heads, queries = args.forward.queries,
                width = args.forward.value_features;
  const int64_t rows = args.forward.batch * heads * queries;
  const Scratch<double> result(rows * width), statistics(rows * 2);
  AttentionBackward tiled = args;
  tiled.forward.result = {result.data(), heads * queries * width, queries * width, width};
  tiled.forward.statistics = statistics.data();
  tiled.forward.insists_on_tiles = true;
  run(Target{}, tiled.forward);
  run(Target{}, tiled);
}

}  // namespace mxops::cpu
