#include "harness.h"

namespace attention_cases {

struct Case {
  int64_t heads, key_heads, queries, keys, features, value_features;
  AttentionMask::Kind mask;
  bool causal;
  double p;
};

// The formula, one query at a time. `results` holds the result, then the gradients in the order of the
// inputs.
struct Reference {
  std::vector<double> query, key, value, grad, mask, results[5];

  void add_query(const Case& c, int64_t row, const bool* kept) {
    const int64_t q = row % c.queries, first_key = row / c.queries / (c.heads / c.key_heads) * c.keys;
    const int64_t e = c.features, f = c.value_features, keys = c.causal ? std::min(q + 1, c.keys) : c.keys;
    std::vector<double> weights(keys), of_weights(keys);
    double sum = 0, mean = 0;
    for (int64_t k = 0; k < keys; ++k) {
      const double score =
          std::inner_product(&query[row * e], &query[row * e] + e, &key[(first_key + k) * e], 0.0);
      sum += weights[k] = std::exp(score / 64 + mask[q * c.keys + k]);
    }
    for (int64_t k = 0; k < keys && sum > 0; ++k) {
      const double factor = kept[k] / (1 - c.p), weight = weights[k] /= sum;
      for (int64_t d = 0; d < f; ++d) {
        results[0][row * f + d] += weight * factor * value[(first_key + k) * f + d];
        results[3][(first_key + k) * f + d] += weight * factor * grad[row * f + d];
        of_weights[k] += factor * grad[row * f + d] * value[(first_key + k) * f + d];
      }
      mean += weight * of_weights[k];
    }
    for (int64_t k = 0; k < keys; ++k) {
      const double of_score = results[4][row * c.keys + k] = weights[k] * (of_weights[k] - mean);
      for (int64_t d = 0; d < e; ++d) {
        results[1][row * e + d] += of_score * key[(first_key + k) * e + d] / 64;
        results[2][(first_key + k) * e + d] += of_score * query[row * e + d] / 64;
      }
    }
  }
};

void check(const Case& c, DType dtype) {
  using Kind = AttentionMask::Kind;
  const int64_t rows = c.heads * c.queries, key_rows = c.key_heads * c.keys, e = c.features,
                f = c.value_features;
  const Array query = Array::random(dtype, rows * e, false, true), key = Array::random(dtype, key_rows * e),
              value = Array::random(dtype, key_rows * f), grad = Array::random(dtype, rows * f),
              statistics(accumulator(dtype), 2 * rows);
  Array mask = Array::random(c.mask == Kind::like_query ? dtype : accumulator(dtype), c.queries * c.keys);
  std::vector<uint8_t> shown(mask.size);
  for (int64_t i = 0; i < mask.size; ++i) {
    shown[i] = c.mask == Kind::none || (random_below(4) && i / c.keys != 1 && i % c.keys < 96);
    mask.set(i, !shown[i] ? -INFINITY : c.mask == Kind::none || c.mask == Kind::boolean ? 0 : mask[i]);
  }
  Array got[] = {{dtype, grad.size},
                 {dtype, query.size},
                 {dtype, key.size},
                 {dtype, value.size},
                 {accumulator(dtype), rows * c.keys}};
  for (int64_t i = 0; i < got[4].size; ++i) got[4].set(i, 0);
  const auto of_queries = [&](const Array& x, int64_t width) {
    return Heads{x.data(), 0, c.queries * width, width};
  };
  const auto of_keys = [&](const Array& x, int64_t width) {
    return Heads{x.data(), 0, c.keys * width, width};
  };
  const Attention forward{dtype,
                          1,
                          c.heads,
                          c.key_heads,
                          c.queries,
                          c.keys,
                          e,
                          f,
                          of_queries(query, e),
                          of_keys(key, e),
                          of_keys(value, f),
                          of_queries(got[0], f),
                          {c.mask, {c.mask == Kind::boolean ? shown.data() : mask.data(), 0, 0, c.keys}, 1},
                          c.causal,
                          1.0 / 64,
                          c.p,
                          77,
                          statistics.data()};
  call(forward);
  call(AttentionBackward{forward, of_queries(grad, f), of_queries(got[1], e), of_keys(got[2], e),
                         of_keys(got[3], f), of_queries(got[4], c.keys)});
  const auto kept = std::make_unique<bool[]>(rows * c.keys);
  call(AttentionKept{c.heads, c.queries, c.keys, c.p, 77, kept.get()});
  uint32_t checksum = 0;
  for (int64_t i = 0; i < rows * c.keys; ++i) checksum = 31 * checksum + kept[i];
  if (c.p > 0) expect("attention's mask is the same everywhere", checksum == 3410846420);

  Reference want{query.values(), key.values(), value.values(), grad.values(), mask.values(), {}};
  for (int i = 0; i < 5; ++i) want.results[i].resize(got[i].size);
  for (int64_t row = 0; row < rows; ++row) want.add_query(c, row, &kept[row * c.keys]);
  for (int i = 0; i < 5; ++i) {
    // Backward reads the rounded result, and its terms may cancel.
    const double unit =
        i && size_of(dtype) == 2 ? (dtype == DType::float16 ? 0x1p-10 : 0x1p-7) : 16 * epsilon(dtype);
    const double largest =
        std::abs(std::ranges::max(want.results[i], {}, [](double x) { return std::abs(x); }));
    expect("attention", got[i],
           [&](int64_t at) { return Want{want.results[i][at], 4 * unit * (largest + (i ? 16 : 0))}; });
  }
}

}  // namespace attention_cases

void test_attention() {
  using Kind = AttentionMask::Kind;
  const attention_cases::Case cases[] = {
      {4, 2, 1, 131, 19, 70, Kind::boolean, false, 0},    {2, 2, 3, 9, 32, 135, Kind::like_query, true, 0},
      {2, 1, 70, 101, 9, 17, Kind::boolean, false, 0.25}, {3, 3, 67, 53, 5, 3, Kind::accumulator, true, 0},
      {1, 1, 99, 99, 16, 8, Kind::none, true, 0},         {1, 1, 9, 150, 3, 33, Kind::like_query, false, 0}};
  for (const DType dtype : kFloats) {
    for (const auto& each : cases) attention_cases::check(each, dtype);
  }
}
