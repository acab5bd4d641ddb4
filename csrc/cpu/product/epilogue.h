// The last step of a dense product, from sums to the result.
#pragma once

#include "cpu/product/tile.h"
#include "kernel/product.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

inline constexpr int kActivatedAtOnce = 256;

// Changes `values` too.
template <class T>
__attribute__((noinline)) void write_activated(Function activation, float* values, int64_t count,
                                               const T* gate, T* to) {
  run(Target{}, Pointwise{DType::float32, activation, count, values, nullptr, values});
  for_each_vector<T>(0, count, [&](int64_t j, auto extent) {
    const Floats value = load(values + j, extent);
    store(to + j, gate ? value * load(gate + j, extent) : value, extent);
  });
}

// Writes `count` elements of one row from `column` on. `sum_at(j, extent)` gives their sums.
template <class T>
MXOPS_INLINE void write_result(const auto& args, int64_t batch, int64_t row, int64_t column, int64_t count,
                               auto sum_at) {
  const Epilogue& epilogue = args.epilogue;
  const int64_t place = (batch * args.rows + row) * (epilogue.pitch ? epilogue.pitch : args.columns) + column;
  const auto beside = [&](const void* all) { return all ? static_cast<const T*>(all) + place : nullptr; };
  const T *residual = beside(epilogue.residual), *gate = beside(epilogue.gate);
  T* to = static_cast<T*>(args.result) + place;
  const Floats alpha = splat(epilogue.alpha), beta = splat(epilogue.beta);
  const T* bias = epilogue.bias.data ? epilogue.bias.at<T>(batch, row, column) : nullptr;
  const bool varies = bias && epilogue.bias.column_stride;
  const Floats constant = bias ? beta * load_one(bias) : Floats{};
  const auto value_at = [&](int64_t j, auto extent) {
    const Floats value = fma(sum_at(j, extent), alpha, varies ? beta * load(bias + j, extent) : constant);
    return residual ? value + load(residual + j, extent) : value;
  };
  if (epilogue.activation == Function::identity && !gate) {
    return for_each_vector<T>(0, count,
                              [&](int64_t j, auto extent) { store(to + j, value_at(j, extent), extent); });
  }
  for (int64_t first = 0; first < count; first += kActivatedAtOnce) {
    const int64_t end = min<int64_t>(count, first + kActivatedAtOnce);
    float values[kActivatedAtOnce];
    for_each_vector<T>(first, end,
                       [&](int64_t j, auto extent) { store(values + (j - first), value_at(j, extent)); });
    write_activated(epilogue.activation, values, end - first, gate ? gate + first : nullptr, to + first);
  }
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
