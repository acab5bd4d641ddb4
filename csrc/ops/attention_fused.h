#pragma once

#include "ops/handles.h"

namespace mxops::ops::attention {

// (query, key, value, mask, seed, dropout_p, causal, scale) to the result and its statistics, all 4-D.
using FusedOp = Op<"_attention", std::tuple<Tensor, Tensor>(const Tensor&, const Tensor&, const Tensor&,
                                                            const OptionalTensor&, const OptionalTensor&,
                                                            double, bool, std::optional<double>)>;

}  // namespace mxops::ops::attention
