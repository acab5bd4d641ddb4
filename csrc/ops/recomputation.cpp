#include "ops/recomputation.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <deque>
#include <map>

#include "ops/device.h"
#include "ops/runtime.h"

namespace mxops::ops::accelerate {
namespace {

struct Event {
  enum class Kind : uint8_t { switched, drew, drew_again };

  Kind kind;
  bool ours;
  uint64_t generator_state;
  // When it happened, on the clock of autograd's nodes.
  uint64_t thread = at::RecordFunction::currentThreadId(), next_node = at::sequence_number::peek();
};

class DrawLog {
 public:
  void add(const Event& event) {
    constexpr size_t kMostEvents = 1 << 16;
    events_.push_back(event);
    if (events_.size() <= kMostEvents) return;
    if (events_.front().kind != Event::Kind::switched) forgotten_choice_ = events_.front().ours;
    events_.pop_front();
  }

  // The choice in the forward pass that made `node`. A program may seed twice and use both kernels from one
  // state, so only events between the same two moves of the switch as the node count.
  bool choice(const torch::autograd::Node& node, uint64_t generator_state) const {
    std::optional<bool> first_time, second_time, neighbour;
    for (auto event = events_.rbegin(); event != events_.rend(); ++event) {
      const bool is_timed = event->thread == node.thread_id();
      const bool is_earlier = is_timed && event->next_node <= node.sequence_nr();
      if (is_earlier && first_time) break;
      if (event->kind == Event::Kind::switched) {
        // A forward pass that left no event ran while there was no stand-in.
        if (is_earlier) return second_time.value_or(neighbour.value_or(false));
        if (is_timed) first_time = second_time = std::nullopt;
        continue;
      }
      if (is_earlier && !neighbour) neighbour = event->ours;
      if (event->generator_state != generator_state) continue;
      if (event->kind == Event::Kind::drew) first_time = event->ours;
      if (event->kind == Event::Kind::drew_again && !(is_earlier && second_time)) second_time = event->ours;
    }
    return first_time.value_or(second_time.value_or(neighbour.value_or(forgotten_choice_)));
  }

 private:
  std::deque<Event> events_;
  bool forgotten_choice_ = false;
};

// Under fork_safe_mutex<DrawLog>.
DrawLog& log_of(const Operator& op) {
  static auto& logs = *new std::map<const Operator*, DrawLog>;
  return logs[&op];
}

// The generator's next 64 bits, which it still has to give.
uint64_t peek_at_generator() {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::lock_guard lock(generator.mutex());
  at::mt19937 engine = generator.get<at::CPUGeneratorImpl>()->engine();
  const uint64_t high = engine();
  return high << 32 | engine();
}

// A generator cannot be read while a graph is captured. The size, which the choice depends on, has to do.
uint64_t peek_at_generator_of(const at::Tensor& x) {
  if (is_capturing_graph()) return x.nbytes();
  at::Generator generator = at::globalContext().defaultGenerator(x.device());
  const std::lock_guard lock(generator.mutex());
  return c10::hash_combine(generator.current_seed(), generator.get_offset());
}

// Reentrant checkpoints run forward inside an autograd.Function, and the others under hooks on saved tensors.
bool may_run_again() {
  const auto& state = c10::AutogradState::get_tls_state();
  return !state.get_inference_mode() &&
         (!state.get_fw_grad_mode() || !at::SavedTensorDefaultHooks::get_tls_state().stack.empty());
}

bool choose(Operator& op, bool is_allowed, auto peek) {
  const auto is_on = [&] { return op.enabled && is_allowed && !c10::impl::dispatch_mode_enabled(); };
  const auto node = torch::autograd::get_current_node();
  if (!node && !may_run_again()) return is_on();
  // Pinned before the switch is read, so that another thread cannot take the stand-in out in between.
  if (!node && is_on()) op.pinned = true;
  const uint64_t state = peek();
  const std::lock_guard lock(fork_safe_mutex<DrawLog>());
  const bool ours = node ? log_of(op).choice(*node, state) : op.pinned && is_on();
  if (may_run_again()) log_of(op).add({node ? Event::Kind::drew_again : Event::Kind::drew, ours, state});
  return ours;
}

}  // namespace

bool draws_ours(Operator& op, bool is_allowed) { return choose(op, is_allowed, peek_at_generator); }

bool draws_ours_on_cuda(Operator& op, const at::Tensor& x, bool is_allowed) {
  return choose(op, is_allowed, [&] { return peek_at_generator_of(x); });
}

void note_switch(const Operator& op) {
  // A move inside a checkpointed function does not part it from its own draws.
  if (may_run_again() || torch::autograd::get_current_node()) return;
  const std::lock_guard lock(fork_safe_mutex<DrawLog>());
  log_of(op).add({Event::Kind::switched, false, 0});
}

}  // namespace mxops::ops::accelerate
