// Memory for results.
#pragma once

#include <ATen/core/Tensor.h>

#include "machine/policy.h"

namespace mxops {

// Uninitialised tensors.
at::Tensor new_result(at::Device device, at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor new_result(at::Device device, at::IntArrayRef sizes, at::IntArrayRef strides,
                      at::ScalarType dtype);

// Whether a new result is best written past the cache: it is too large to stay there, and its pages are in
// use again. Fresh pages are in the cache anyway, since the system clears each just before it is written.
bool should_bypass_cache(const at::Tensor& result, bool (*is_large)(int64_t bytes) = policy::streams_result);

}  // namespace mxops
