#include "ops/accelerate.h"

#include "ops/recomputation.h"

namespace mxops::ops::accelerate {
namespace {

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

std::vector<Operator*>& operators() {
  static std::vector<Operator*> all;
  return all;
}

Operator::Operator(const char* shown_name) : name(shown_name) { operators().push_back(this); }

void Operator::set_enabled(bool wanted) {
  if (enabled.exchange(wanted) == wanted) return;
  if (draws) note_switch(*this);
  if (!wanted && !pinned) delete std::exchange(library_, nullptr);
  if (!wanted || library_) return;
  IgnoreWarnings ignore;  // that a kernel is being overridden
  const c10::WarningUtils::WarningHandlerGuard guard(&ignore);
  auto fresh =
      std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const Kernel& kernel : kernels)
    fresh->impl(kernel.aten_name, torch::dispatch(kernel.key, kernel.function()));
  library_ = fresh.release();
}

void set_cuda_calls(CudaCalls wanted) {
  if (cuda_calls.exchange(wanted) == wanted) return;
  for (const Operator* each : operators()) {
    if (each->draws && each->enabled) note_switch(*each);
  }
}

}  // namespace mxops::ops::accelerate
