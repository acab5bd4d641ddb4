// Stand-ins for functions of one element.
#include <ATen/core/Tensor.h>
#include <ATen/ops/gelu_backward_cpu_dispatch.h>
#include <ATen/ops/gelu_cpu_dispatch.h>
#include <ATen/ops/sqrt_cpu_dispatch.h>
#include <ATen/ops/tanh_cpu_dispatch.h>

#include "accelerate/stand_in.h"

namespace mxops::accelerate::pointwise {
namespace {

Served serve(const char* function, const Tensor& x, const OptionalTensor& grad = std::nullopt) {
  if (!function || !is_plain(x) || !accept(policy::pointwise(x.numel())) ||
      !require(x.scalar_type() != at::kDouble, "float64") ||
      !require(x.is_non_overlapping_and_dense(), "not contiguous") ||
      (grad && (!are_alike(x, *grad) || grad->strides() != x.strides()))) {
    return {};
  }
  return PointwiseOp::call(x, function, grad);
}

Served sqrt(const Tensor& x) { return serve("sqrt", x); }
Served tanh(const Tensor& x) { return serve("tanh", x); }

const char* gelu_called(std::string_view approximation) {
  return approximation == "none" ? "gelu" : approximation == "tanh" ? "gelu_tanh" : nullptr;
}

Served gelu(const Tensor& x, std::string_view approximation) { return serve(gelu_called(approximation), x); }

Served gelu_backward(const Tensor& grad, const Tensor& x, std::string_view approximation) {
  return serve(gelu_called(approximation), x, grad);
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"sqrt", sqrt, at::cpu::sqrt>("sqrt"),
    stand_in<"tanh", tanh, at::cpu::tanh>("tanh"),
    stand_in<"gelu", gelu, at::cpu::gelu>("gelu"),
    stand_in<"gelu backward", gelu_backward, at::cpu::gelu_backward>("gelu_backward"),
};

}  // namespace
}  // namespace mxops::accelerate::pointwise
