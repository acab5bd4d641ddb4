#pragma once

#include "kernel/pointwise.h"
#include "ops/handles.h"

namespace mxops::ops::pointwise {

// By the names of `Function`. Raises for any other.
Function function_called(const char* op, std::string_view name);

}  // namespace mxops::ops::pointwise
