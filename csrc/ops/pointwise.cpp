// Functions of one element. With `grad`, the result is grad f'(x), for a GELU.
#include "ops/pointwise.h"

#include "ops/common.h"

namespace mxops::ops::pointwise {
namespace {

Function check(const Tensor& x, std::string_view name, const OptionalTensor& grad) {
  const char* op = PointwiseOp::kName;
  check_narrow_float(op, "x", x);
  const Function function = function_called(op, name);
  if (!grad) return function;
  check_same_dtype(op, "x and grad", x, *grad);
  MXOPS_CHECK(grad->sizes() == x.sizes(), op, "expected grad to have the shape ", x.sizes(), ", got ",
              grad->sizes());
  MXOPS_CHECK(function == Function::gelu || function == Function::gelu_tanh, op,
              "expected a GELU with grad, got ", name);
  return function;
}

Tensor kernel(const Tensor& x, std::string_view name, const OptionalTensor& grad) {
  const Function function = check(x, name, grad);
  const SerialAfterFork serial;
  const Tensor y = new_elementwise_result(grad.value_or(x), x, x.sizes());
  const auto like_y = [&](const Tensor& operand) {
    return has_same_order(operand, y.strides())
               ? operand
               : new_result(at::kCPU, y.sizes(), y.strides(), y.scalar_type()).copy_(operand);
  };
  cpu::launch(Pointwise{kernel_dtype(x.scalar_type()), function, x.numel(), like_y(x).const_data_ptr(),
                        grad ? like_y(*grad).const_data_ptr() : nullptr, y.mutable_data_ptr()});
  return y;
}

}  // namespace

Function function_called(const char* op, std::string_view name) {
  constexpr std::array<std::string_view, 10> kNames = {
      "identity", "relu", "sqrt", "tanh", "gelu", "gelu_tanh", "quick_gelu", "silu", "relu6", "hardswish"};
  const auto found = std::ranges::find(kNames, name);
  MXOPS_CHECK(found != kNames.end(), op, "expected one of ", c10::Join(", ", kNames), ", got '", name, "'");
  return Function(found - kNames.begin());
}

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_pointwise(Tensor x, str function, Tensor? grad=None) -> Tensor");
  register_inner<PointwiseOp, kernel, check>(m);
}

}  // namespace mxops::ops::pointwise
