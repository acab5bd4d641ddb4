#include "harness.h"

namespace {

// Calls `f(places)` with the offsets of each row's live elements.
void for_rows(const SoftmaxProblem& problem, const std::function<void(const std::vector<int64_t>&)>& f) {
  const auto [outer, n, inner] = problem.shape;
  for (int64_t row = 0; row < outer * inner; ++row) {
    std::vector<int64_t> places;
    const int64_t start = row / inner * n * inner + row % inner;
    for (int64_t j = 0; j < n && (!problem.length || j < problem.length[row]); ++j)
      places.push_back(start + j * inner);
    f(places);
  }
}

void check(const SoftmaxProblem& problem, bool skewed, bool bypass_cache = false) {
  const DType dtype = problem.dtype;
  const int64_t numel = problem.shape.outer * problem.shape.n * problem.shape.inner;
  const double error = 32 * epsilon(dtype);
  Array x = Array::random(dtype, numel, problem.shape.n < 40, skewed), y(dtype, numel), grad_x(dtype, numel);
  for (int64_t i = 0; skewed && i < numel * 2 / 3; ++i) x.set(i, -INFINITY);  // whole chunks and rows
  std::vector<Want> want(numel, {problem.log ? -INFINITY : 0});
  for_rows(problem, [&](const auto& places) {
    double top = -INFINITY;
    long double sum = 0;
    for (const int64_t i : places) top = std::max(top, x[i]);
    for (const int64_t i : places) sum += want[i].value = std::exp((x[i] - top) / problem.temperature);
    const double log_sum = std::log(double(sum)), total = sum;
    for (const int64_t i : places) {
      const double value = problem.log ? (x[i] - top) / problem.temperature - log_sum : want[i].value / total;
      want[i] = {value, (error + places.size() * 1e-17) * (std::abs(value) + problem.log)};
    }
  });
  call(Softmax{problem, x.data(), y.data(), bypass_cache});
  expect("softmax", y, [&](int64_t i) { return want[i]; });

  const Array grad = Array::random(dtype, numel, false, skewed);
  want.assign(numel, {0});
  for_rows(problem, [&](const auto& places) {
    double sum = 0, size = 0;
    for (const int64_t i : places) {
      const double term = problem.log ? grad[i] : grad[i] * y[i];
      sum += term, size += std::abs(term);
    }
    for (const int64_t i : places) {
      const double own = problem.log ? grad[i] : grad[i] * y[i], weight = problem.log ? std::exp(y[i]) : y[i];
      want[i] = {(own - weight * sum) / problem.temperature, error * (std::abs(own) + weight * size)};
    }
  });
  call(SoftmaxBackward{problem, grad.data(), y.data(), grad_x.data(), bypass_cache});
  expect("softmax backward", grad_x, [&](int64_t i) { return want[i]; });
}

}  // namespace

void test_softmax() {
  int turn = 0;
  for (const DType dtype : kFloats) {
    for (const AxisSplit shape : kShapes) {
      std::vector<int64_t> lengths(shape.outer);
      for (int64_t& length : lengths) length = int64_t(random_below(shape.n + 3)) - 1;
      const bool log = ++turn % 2;
      check({dtype, shape, log, 1, nullptr}, false);
      check({dtype, shape, !log, 2, shape.inner == 1 ? lengths.data() : nullptr}, true);
    }
    check({dtype, {5, 16'400, 1}, false, 1, nullptr}, false);  // beyond a CUDA block's registers in any dtype
#ifndef TEST_CUDA
    // Enough rows for each thread to make its three passes together.
    for (const AxisSplit shape : {AxisSplit{210, 64, 1}, {40, 299, 1}, {12, 4101, 1}}) {
      for (const bool bypass_cache : {false, true})
        check({dtype, shape, ++turn % 3 == 0, 1, nullptr}, false, bypass_cache);
    }
#endif
  }
}
