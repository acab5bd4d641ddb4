// A differentiable product, by our kernel where that wins. It is for the MXNet interface, which needs no
// switch. Tracing and transforms see only torch's operators.
#include <ATen/ExpandUtils.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>

#include "ops/common.h"
#include "ops/product.h"
#include "runtime/autograd.h"

namespace mxops::ops::product_chosen {
namespace {

Gradients rule(const Backward& backward) {
  const Tensor &a = backward.saved[0], &b = backward.saved[1], &grad = backward.grad;
  // As in torch, a gradient is laid out like its operand, so that storing it takes no copy.
  const auto like = [&](int operand, const Tensor& left, const Tensor& right) {
    if (backward.constants[operand].toBool()) return ProductOp::call(left, right, std::nullopt);
    return ProductOp::call(right.mT(), left.mT(), std::nullopt).mT();
  };
  return {backward.wanted[0] ? like(0, grad, b.mT()) : Tensor(),
          backward.wanted[1] ? like(1, a.mT(), grad) : Tensor(),
          backward.wanted[2] ? at::sum_to(grad, backward.input_shapes[2]) : Tensor()};
}

Tensor by_faster_kernel(const Tensor& a, const Tensor& b, const OptionalTensor& optional_bias) {
  const Tensor bias = optional_bias.value_or(Tensor());
  const bool autocasts = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
  // A recomputation has to save the same tensors, even under a dispatch mode.
  const bool is_checkpointed = !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
  if (product::objection(a, b, bias) || has_tangent(a, b, bias) || autocasts || is_checkpointed) {
    if (!bias.defined()) return a.matmul(b);
    return a.dim() == 2 ? at::addmm(bias, a, b) : at::baddbmm(bias, a, b);
  }
  Tensor result = new_result(a.device(), product::result_shape(a, b), a.scalar_type());
  {
    const c10::AutoGradMode no_history(false);
    product::multiply(a, b, {bias}, result);
  }
  differentiate(result,
                {"ProductBackward",
                 rule,
                 {a, b, bias},
                 {b.requires_grad() ? a : Tensor(), a.requires_grad() ? b : Tensor()},
                 {a.is_contiguous(), b.is_contiguous()}},
                [] { return Tensor(); });
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_product(Tensor a, Tensor b, Tensor? bias) -> Tensor", kTags);
  register_composite<by_faster_kernel>(m, ProductOp::kName);
}

}  // namespace mxops::ops::product_chosen
