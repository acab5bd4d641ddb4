#include <cstring>

#include "harness.h"

namespace {

// Half of the entries go to row 0, and none to the last.
std::vector<int64_t> skewed_index(int64_t entries, int64_t rows) {
  std::vector<int64_t> index(entries);
  for (int64_t& row : index) row = random_below(2) * random_below(rows - 1);
  return index;
}

double extreme(bool largest, double a, double b) {
  return std::isnan(a) || (largest ? a > b : a < b) ? a : b;
}

void test_gather() {
  for (const int64_t width : {1, 3, 8, 17, 32, 45, 300}) {
    const std::vector<int64_t> index = skewed_index(700, 9);
    const Array source = Array::random(DType::float16, 9 * width, false, true),
                result(DType::float16, 700 * width);
    call(GatherRows{index.data(), 700, 2 * width, source.data(), result.data(), true});
    expect("gather", result,
           [&](int64_t at) { return Want{source[index[at / width] * width + at % width]}; });
  }
}

void test_scatter() {
  constexpr int64_t kRows = 20;
  int turn = 0;
  for (const auto& [entries, width] : {std::pair{33000, 1}, {33000, 2}, {90, 7}, {33000, 8}, {4500, 19}}) {
    for (const Reduction reduction : {Reduction::sum, Reduction::mean, Reduction::max, Reduction::min}) {
      const DType dtype = kFloats[++turn * 5 / 4 % 4];
      const bool includes_target = turn % 3, adds = reduction <= Reduction::mean;
      const std::vector<int64_t> index = skewed_index(entries, kRows);
      const Array source = Array::random(dtype, entries * width, !adds, true),
                  target = Array::random(dtype, kRows * width);
      std::vector<double> want = target.values(), counts(kRows, includes_target);
      for (int64_t e = 0; e < entries; ++counts[index[e++]]) {
        for (int64_t j = 0; j < width; ++j) {
          double &to = want[index[e] * width + j], value = source[e * width + j];
          to = !counts[index[e]] ? value
               : adds            ? to + value
                                 : extreme(reduction == Reduction::max, to, value);
        }
      }
      call(ScatterRows{dtype, reduction, includes_target, index.data(), entries, kRows, width, source.data(),
                       target.data()});
      expect("scatter", target, [&](int64_t at) {
        const double divisor = reduction == Reduction::mean ? std::max(1.0, counts[at / width]) : 1;
        return Want{want[at] / divisor, 1e-6};
      });
    }
  }
}

void test_extremes() {
  const std::vector<int64_t> crow{0, 3, 4500, 4501}, col = skewed_index(4501, 30);
  for (const DType dtype : kFloats) {
    const bool largest = size_of(dtype) > 2;
    const int64_t width = 11;
    const Array values = Array::random(dtype, 4501), b = Array::random(dtype, 30 * width, false, true);
    const Array out(dtype, 3 * width), winners(DType::int64, 3 * width);
    call(CsrExtreme{dtype,
                    largest,
                    {DType::int64, 3, 30, 4501, crow.data(), col.data()},
                    values.data(),
                    b.data(),
                    width,
                    out.data(),
                    static_cast<int64_t*>(winners.data())});
    const auto term = [&](int64_t e, int64_t at) { return values[e] * b[col[e] * width + at % width]; };
    expect("extremes", out, [&](int64_t at) { return Want{term(winners[at], at)}; });
    expect("their entries", winners, [&](int64_t at) {
      int64_t best = crow[at / width];
      for (int64_t e = best; e < crow[at / width + 1]; ++e) {
        if (largest ? term(e, at) > term(best, at) : term(e, at) < term(best, at)) best = e;
      }
      return Want{double(best)};
    });
  }
}

}  // namespace

void test_rows() { test_gather(), test_scatter(), test_extremes(); }
