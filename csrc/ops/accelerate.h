// The switch behind mxops.accelerate(). The caller holds the GIL, which keeps calls apart.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace mxops::ops::accelerate {

// Returns whether this left a checkpointed dropout that backward has yet to draw again.
bool set_enabled(bool enabled);

// By torch's operator, since the process began.
std::vector<std::pair<const char*, int64_t>> replaced_calls();

}  // namespace mxops::ops::accelerate
