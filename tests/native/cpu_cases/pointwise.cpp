#include "harness.h"

void test_pointwise() {
  const auto share_below = [](Function function, double x) {
    if (function == Function::gelu) return std::erfc(-x / std::sqrt(2)) / 2;
    return 1 / (1 + std::exp(-std::sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)));
  };
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    for (const Function function : {Function::sqrt, Function::tanh, Function::gelu, Function::gelu_tanh}) {
      const Array x = Array::random(dtype, 1003, true, true), grad = Array::random(dtype, x.size),
                  y(dtype, x.size);
      const bool is_gelu = function == Function::gelu || function == Function::gelu_tanh;
      const auto exact = [&](double at) {
        return is_gelu                      ? at * share_below(function, at)
               : function == Function::sqrt ? std::sqrt(at)
                                            : std::tanh(at);
      };
      call(Pointwise{dtype, function, x.size, x.data(), nullptr, y.data()});
      expect("pointwise", y, [&](int64_t i) {
        return Want{exact(x[i]), 3 * epsilon(dtype) * (std::abs(exact(x[i])) + 0.1 * is_gelu)};
      });
      if (!is_gelu) continue;
      call(Pointwise{dtype, function, x.size, x.data(), grad.data(), y.data()});
      expect("gelu backward", y, [&](int64_t i) {
        return Want{grad[i] * (exact(x[i] + 1e-5) - exact(x[i] - 1e-5)) / 2e-5, 32 * epsilon(dtype)};
      });
    }
  }
}
