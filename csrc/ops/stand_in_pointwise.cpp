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

template <Name TorchName>
Tensor serve(Function function, const Tensor& x, const void* grad = nullptr) {
  count<TorchName>();
  const Tensor y = x.is_contiguous() ? new_result(at::kCPU, x.sizes(), x.scalar_type())
                                     : new_result(at::kCPU, x.sizes(), x.strides(), x.scalar_type());
  cpu::launch(Pointwise{kernel_dtype(x.scalar_type()), function, x.numel(), x.const_data_ptr(), grad,
                        y.mutable_data_ptr()});
  return y;
}

Tensor sqrt(const Tensor& x) { return wins(x) ? serve<"sqrt">(Function::sqrt, x) : at::cpu::sqrt(x); }
Tensor tanh(const Tensor& x) { return wins(x) ? serve<"tanh">(Function::tanh, x) : at::cpu::tanh(x); }

std::optional<Function> gelu_called(std::string_view approximation) {
  if (approximation == "none") return Function::gelu;
  return approximation == "tanh" ? std::optional(Function::gelu_tanh) : std::nullopt;
}

Tensor gelu(const Tensor& x, std::string_view approximation) {
  const auto function = gelu_called(approximation);
  return function && wins(x) ? serve<"gelu">(*function, x) : at::cpu::gelu(x, approximation);
}

Tensor gelu_backward(const Tensor& grad, const Tensor& x, std::string_view approximation) {
  const auto function = gelu_called(approximation);
  if (!function || !wins(x) || !are_alike(x, grad) || grad.strides() != x.strides()) {
    return at::cpu::gelu_backward(grad, x, approximation);
  }
  return serve<"gelu backward">(*function, x, grad.const_data_ptr());
}

const StandIn kStandIns[] = {
    stand_in<"sqrt", sqrt>("sqrt"),
    stand_in<"tanh", tanh>("tanh"),
    stand_in<"gelu", gelu>("gelu"),
    stand_in<"gelu backward", gelu_backward>("gelu_backward"),
};

}  // namespace
}  // namespace mxops::ops::accelerate::pointwise
