// Checkpoints, gradient caches and reversible layers restore the generator and draw again, trusting that the
// same numbers come out. Our kernels draw other numbers than torch's, so there is one rule: a draw from a
// state that has been drawn from before uses the same kernel, in whatever mode or thread either ran.
//
// A program may also seed twice to compare the two kernels. So a move of the switch begins a new period, in
// which no state has been drawn from. Backward belongs to the period in which its node was made.
#pragma once

#include "accelerate/switch.h"

namespace mxops::accelerate {

// Stands for the state of the generator that a draw for `x` would use.
uint64_t next_state(const at::Tensor& x, const std::optional<at::Generator>& generator = std::nullopt);

// Whether the call that is about to draw, with arguments that our kernel takes, should go to it. Whatever
// else bears on that, and may have changed when the draw is repeated, belongs in `is_allowed`.
bool draws_ours(Operator& op, uint64_t state, bool is_allowed = true);

// With `was_absent`, the stand-in was not in the dispatcher, so torch has drawn unseen until now.
void note_switch(const Operator& op, bool was_absent);

}  // namespace mxops::accelerate
