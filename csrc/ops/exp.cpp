#include "kernel/exp.h"

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::exp {
namespace {

using Mul = BroadcastOp<"broadcast_mul">;

Tensor exp_kernel(const Tensor& x) {
  check_float(ExpOp::kName, "x", x);
  const SerialAfterFork serial;
  const Tensor packed = densely_packed(x);
  Tensor y = new_result(x.device(), packed.sizes(), packed.strides(), packed.scalar_type());
  launch(x, Exp{kernel_dtype(x.scalar_type()), x.numel(), packed.const_data_ptr(), y.mutable_data_ptr()});
  return y;
}

Tensor exp_composite(const Tensor& x) {
  check_float(ExpOp::kName, "x", x);
  return ExpOp::formula(x);
}

Gradients rule(const Backward& b) { return {Mul::call(b.grad, b.saved[0])}; }

Tensor exp_autograd(c10::DispatchKeySet keys, const Tensor& x) {
  Tensor y = ExpOp::below_autograd(keys, x);
  if (!is_differentiated(x)) return y;
  differentiate(y, {"FastExpBackward", rule, {x}, {y}, {}}, [&] { return Mul::call(tangent(x), y); });
  return y;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("fast_exp(Tensor x) -> Tensor", kTags);
  register_kernels<exp_kernel, exp_composite, exp_autograd>(m, ExpOp::kName);
}

}  // namespace mxops::ops::exp
