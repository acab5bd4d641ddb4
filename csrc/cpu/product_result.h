// The last step of a dense product, from sums to the result.
#pragma once

#include "cpu/tile.h"
#include "kernel/product.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Writes `count` elements of one row from `column` on. `sum_at(j, extent)` gives their sums.
template <class T>
MXOPS_INLINE void write_result(const Product& args, int64_t batch, int64_t row, int64_t column, int64_t count,
                               auto sum_at) {
  T* to = static_cast<T*>(args.result) + (batch * args.rows + row) * args.columns + column;
  const Floats alpha = splat(args.alpha), beta = splat(args.beta);
  const T* bias = args.bias.data ? args.bias.at<T>(batch, row, column) : nullptr;
  const bool varies = bias && args.bias.column_stride;
  const Floats constant = bias ? beta * load_one(bias) : Floats{};
  for_each_vector<T>(0, count, [&](int64_t j, auto extent) {
    store(to + j, fma(sum_at(j, extent), alpha, varies ? beta * load(bias + j, extent) : constant), extent);
  });
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
