#include "accelerate/switch.h"

#include "accelerate/replay.h"
#include "runtime/threads.h"

namespace mxops::accelerate {
namespace {

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void Override::find(const char* aten_name, c10::DispatchKey key) {
  const c10::OperatorName name = torch::jit::parseName(std::string("aten::") + aten_name);
  // An alias has no place in the dispatcher's table, but fills the one for calls without a tensor.
  auto kernel = c10::Dispatcher::singleton().findOp(name)->getComputedKernelForDispatchKey(
      c10::isAliasDispatchKey(key) ? c10::DispatchKey::Undefined : key);
  const std::lock_guard lock(fork_safe_mutex<Override>());
  exists_ = kernel.debug().find("aten/src/ATen/Register") == std::string::npos;
  kernel_ = exists_ ? std::optional(std::move(kernel)) : std::nullopt;
}

bool Override::call(c10::DispatchKeySet keys, c10::Stack& stack) const {
  std::unique_lock lock(fork_safe_mutex<Override>());
  const auto kernel = kernel_;
  lock.unlock();
  if (!kernel) return false;
  try {
    kernel->callBoxed(kernel->opHandle(), keys, &stack);
  } catch (const c10::Error& error) {
    // torch offers no other way to ask.
    if (error.msg().starts_with("SafeKernelFunction has been invalidated")) return false;
    throw;
  }
  return true;
}

std::vector<Operator*>& operators() {
  static std::vector<Operator*> all;
  return all;
}

Operator::Operator(const char* shown_name) : name(shown_name) { operators().push_back(this); }

void Operator::set_enabled(bool wanted) {
  if (enabled.exchange(wanted) == wanted) return;
  if (draws) note_switch(*this, wanted && !library_);
  if (!wanted && !pinned) delete std::exchange(library_, nullptr);
  if (wanted && !library_) install();
}

void Operator::install() {
  IgnoreWarnings ignore;  // that a kernel is being overridden
  const c10::WarningUtils::WarningHandlerGuard guard(&ignore);
  auto fresh =
      std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const Kernel& kernel : kernels) {
    kernel.state->displaced.find(kernel.aten_name, kernel.key);
    fresh->impl(kernel.aten_name, torch::dispatch(kernel.key, kernel.function()));
  }
  library_ = fresh.release();
}

void set_serves_cuda(bool wanted) {
  if (serves_cuda.exchange(wanted) == wanted) return;
  for (const Operator* each : operators()) {
    if (each->draws && each->enabled) note_switch(*each, false);
  }
}

}  // namespace mxops::accelerate
