// Checkpointing restores the generator in backward and runs forward again, trusting that the same random
// numbers come out. They do only if each draw goes to the same kernel, ours or torch's, both times. So the
// choice is logged under the generator's state, and backward follows the log, wherever the switch then
// stands.
#pragma once

#include "ops/accelerate.h"

namespace mxops::ops::accelerate {

// Whether the call that is about to draw, with arguments that our kernel takes, should go to it. Whatever
// else bears on that, and may be otherwise in backward, belongs in `is_allowed`.
bool draws_ours(Operator& op, bool is_allowed = true);
bool draws_ours_on_cuda(Operator& op, const at::Tensor& x, bool is_allowed);

void note_switch(const Operator& op);

}  // namespace mxops::ops::accelerate
