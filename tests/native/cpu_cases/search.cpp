#include "harness.h"

void test_search() {
  struct Sizes {
    int64_t queries, rows, depth, k;
  };
  int turn = 0;
  for (const auto [queries, rows, depth, k] :
       {Sizes{1, 1, 1, 1}, {3, 203, 37, 9}, {21, 701, 19, 5}, {800, 13, 3, 13}}) {
    for (const Metric metric : {Metric::dot, Metric::cosine, Metric::l2}) {
      const DType dtype = kFloats[turn++ % 4], wide = accumulator(dtype);
      const Array query = Array::random(wide, queries * depth),
                  corpus = Array::random(dtype, rows * depth, false, true);
      const Array values(wide, queries * k), indices(DType::int64, queries * k);
      call(Search{dtype, metric, queries, rows, depth, k, query.data(), corpus.data(), depth, values.data(),
                  static_cast<int64_t*>(indices.data())});
      const std::vector<double> left = query.values(), right = corpus.values();
      const auto score = [&](int64_t q, int64_t row) {
        double xy = 0, xx = 0, yy = 0;
        for (int64_t j = 0; j < depth; ++j) {
          const double x = left[q * depth + j], y = right[row * depth + j];
          xy += x * y, xx += x * x, yy += y * y;
        }
        return metric == Metric::dot  ? xy
               : metric == Metric::l2 ? std::sqrt(xx - 2 * xy + yy)
                                      : xy / std::sqrt(xx * yy);
      };
      std::vector<double> best;
      for (int64_t q = 0; q < queries; ++q) {
        std::vector<double> all(rows);
        for (int64_t row = 0; row < rows; ++row) all[row] = score(q, row);
        metric == Metric::l2 ? std::sort(all.begin(), all.end()) : std::sort(all.rbegin(), all.rend());
        best.insert(best.end(), all.begin(), all.begin() + k);
      }
      expect("search's values", values, [&](int64_t at) { return Want{best[at], 1e-4}; });
      expect("search's indices", values, [&](int64_t at) { return Want{score(at / k, indices[at]), 1e-4}; });
    }
  }
}
