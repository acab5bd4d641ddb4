#include "accelerate/replay.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <future>

#include "accelerate/draw_log.h"
#include "runtime/device.h"
#include "runtime/threads.h"
#include "system/system.h"

namespace mxops::accelerate {
namespace {

// Under fork_safe_mutex<DrawLog>.
DrawLog& log_of(const Operator& op) {
  static auto& logs = *new std::map<const Operator*, DrawLog>;
  return logs[&op];
}

Moment this_moment() { return {at::RecordFunction::currentThreadId(), at::sequence_number::peek()}; }

// When the running node was made. One that backward itself has made, as a reentrant checkpoint's are, counts
// as the node that made it.
Moment moment_of(const torch::autograd::Node& node) {
  struct Outermost {
    int pass;
    Moment made;
  };
  thread_local std::weak_ptr<Outermost> running;
  const Moment made{node.thread_id(), node.sequence_nr()};
  const int pass = torch::autograd::get_current_graph_task_id();
  if (const auto outer = running.lock()) {
    if (outer->pass == pass) return outer->made = made;
    if (made.thread == this_moment().thread) return outer->made;
  }
  if (pass < 0) return made;
  const auto outermost = std::make_shared<Outermost>(Outermost{pass, made});
  running = outermost;
  torch::autograd::Engine::get_default_engine().queue_callback([outermost] {});  // held as long as the pass
  return made;
}

// Reentrant checkpoints run forward inside an autograd.Function, and the others under hooks on saved tensors.
bool is_in_checkpoint() {
  const auto& state = c10::AutogradState::get_tls_state();
  return !state.get_inference_mode() &&
         (!state.get_fw_grad_mode() || !at::SavedTensorDefaultHooks::get_tls_state().stack.empty());
}

// Threads are numbered as they first ask, so only a new one can tell how far that has come. It takes 72 MB of
// addresses; where those are limited, every thread counts as old.
uint64_t number_of_next_thread() {
  if (os::limits_addresses()) return UINT64_MAX;
  return std::async(at::RecordFunction::currentThreadId).get();
}

}  // namespace

uint64_t next_state(const at::Tensor& x, const std::optional<at::Generator>& given) {
  // A generator cannot be read while a graph is captured. The size, which the choice depends on, has to do.
  if (!x.is_cpu() && is_capturing_graph()) return x.nbytes();
  at::Generator generator =
      given && given->defined() ? *given : at::globalContext().defaultGenerator(x.device());
  const std::lock_guard lock(generator.mutex());
  if (!x.is_cpu()) return c10::hash_combine(generator.current_seed(), generator.get_offset());
  at::mt19937 engine = generator.get<at::CPUGeneratorImpl>()->engine();
  const uint64_t high = engine();
  return high << 32 | engine();
}

bool draws_ours(Operator& op, uint64_t state, bool is_allowed) {
  const auto node = torch::autograd::get_current_node();
  const Moment now = this_moment(), made = node ? moment_of(*node) : now;
  const auto is_on = [&] { return op.enabled && is_allowed && !c10::impl::dispatch_mode_enabled(); };
  // Pinned before the switch is read, so that another thread cannot take the stand-in out in between.
  if (is_on()) op.pinned = true;
  const std::lock_guard lock(fork_safe_mutex<DrawLog>());
  DrawLog& log = log_of(op);
  const DrawLog::Kernels recent = log.in_this_period(state);
  DrawLog::Kernels kernel = node ? log.behind(made, state) : recent;
  TORCH_CHECK(kernel != (DrawLog::kOurs | DrawLog::kTorchs), "mxops.accelerate: backward repeats a draw of ",
              op.name,
              ", and cannot tell whether the first was mxops's or torch's. Call accelerate() before "
              "the forward pass, in its thread, or pass skip=\"",
              op.name, "\"");
  if (!kernel) kernel = op.pinned && is_on() ? DrawLog::kOurs : DrawLog::kTorchs;
  if (!node || !recent) log.add(now, state, kernel);
  return kernel == DrawLog::kOurs;
}

void note_switch(const Operator& op, bool was_absent) {
  const Moment now = this_moment();
  const uint64_t new_thread = number_of_next_thread();
  const std::lock_guard lock(fork_safe_mutex<DrawLog>());
  // A move inside a checkpointed function does not part it from its own draws.
  if (!is_in_checkpoint() && !torch::autograd::get_current_node()) log_of(op).begin_period(now, new_thread);
  if (was_absent) log_of(op).begin_watching();
}

}  // namespace mxops::accelerate
