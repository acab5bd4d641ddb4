// Whole rows, moved by an index. These functions see any tensor as rows of `width` elements, and check
// nothing.
#pragma once

#include "kernel/rows.h"
#include "ops/handles.h"

namespace mxops::ops::rows {

std::optional<Reduction> reduction_called(std::string_view name);

// `index` is contiguous and int64, here and below.
bool is_within(const Tensor& index, int64_t rows);

Tensor gather(const Tensor& table, int64_t width, const Tensor& index, at::IntArrayRef result_shape);

// Into `target`, which is contiguous.
void scatter(const Tensor& target, int64_t width, const Tensor& index, const Tensor& source,
             Reduction reduction, bool includes_target);

}  // namespace mxops::ops::rows
