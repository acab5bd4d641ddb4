// Stand-ins for functions of one element.
#include <ATen/ops/gelu_backward_cpu_dispatch.h>
#include <ATen/ops/gelu_cpu_dispatch.h>
#include <ATen/ops/sqrt_cpu_dispatch.h>
#include <ATen/ops/tanh_cpu_dispatch.h>

#include "kernel/pointwise.h"
#include "ops/stand_in.h"

namespace mxops::ops::accelerate::pointwise {
namespace {

using Function = Pointwise::Function;

// torch takes these from Intel's libraries, which are tuned for Intel's processors.
bool wins(const Tensor& x) {
  constexpr int64_t kLeastElements = 1024;
  return require(cpu::is_amd() && cpu::has_wide_vectors(), kNoGain) &&
         require(x.scalar_type() != at::kDouble, "float64") && is_plain(x) &&
         require(x.numel() >= kLeastElements, "too small") &&
         require(x.is_non_overlapping_and_dense(), "not contiguous");
}

Served serve(Function function, const Tensor& x, const Tensor& grad = {}) {
  if (!wins(x)) return {};
  const Tensor y = new_elementwise_result(grad.defined() ? grad : x, x, x.sizes());
  cpu::launch(Pointwise{kernel_dtype(x.scalar_type()), function, x.numel(), x.const_data_ptr(),
                        grad.defined() ? grad.const_data_ptr() : nullptr, y.mutable_data_ptr()});
  return y;
}

Served sqrt(const Tensor& x) { return serve(Function::sqrt, x); }
Served tanh(const Tensor& x) { return serve(Function::tanh, x); }

std::optional<Function> gelu_called(std::string_view approximation) {
  if (approximation == "none") return Function::gelu;
  return approximation == "tanh" ? std::optional(Function::gelu_tanh) : std::nullopt;
}

Served gelu(const Tensor& x, std::string_view approximation) {
  const auto function = gelu_called(approximation);
  return function ? serve(*function, x) : Served();
}

Served gelu_backward(const Tensor& grad, const Tensor& x, std::string_view approximation) {
  const auto function = gelu_called(approximation);
  if (!function || !is_plain(x) || !are_alike(x, grad) || grad.strides() != x.strides()) return {};
  return serve(*function, x, grad);
}

const StandIn kStandIns[] = {
    stand_in<"sqrt", sqrt, at::cpu::sqrt>("sqrt"),
    stand_in<"tanh", tanh, at::cpu::tanh>("tanh"),
    stand_in<"gelu", gelu, at::cpu::gelu>("gelu"),
    stand_in<"gelu backward", gelu_backward, at::cpu::gelu_backward>("gelu_backward"),
};

}  // namespace
}  // namespace mxops::ops::accelerate::pointwise
