#include "ops/product.h"

#include <ATen/ExpandUtils.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>

#include "kernel/product.h"
#include "ops/autograd.h"
#include "ops/stand_in.h"

namespace mxops::ops::product {
namespace {

Matrices matrices(const Tensor& x) {
  // The stride of an axis of size 1 is arbitrary, and must not pass for the contiguous one.
  const bool has_rows = x.size(-2) > 1, has_columns = x.size(-1) > 1;
  return {x.const_data_ptr(), x.dim() == 3 ? x.stride(0) : 0, has_rows ? x.stride(-2) : x.stride(-1) != 1,
          has_columns ? x.stride(-1) : x.stride(-2) != 1 || !has_rows};
}

Tensor readable(const Tensor& x) {
  const Matrices steps = matrices(x);
  return steps.row_stride == 1 || steps.column_stride == 1 ? x : x.contiguous();
}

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

// For the MXNet interface, which uses our kernel without the switch. Tracing and transforms see only torch's.
Tensor product(const Tensor& a, const Tensor& b, const OptionalTensor& optional_bias) {
  const Tensor bias = optional_bias.value_or(Tensor());
  const bool autocasts = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
  // A recomputation has to save the same tensors, even under a dispatch mode.
  const bool is_checkpointed = !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
  if (!wins(a, b, bias) || has_tangent(a, b, bias) || autocasts || is_checkpointed) {
    if (!bias.defined()) return a.matmul(b);
    return a.dim() == 2 ? at::addmm(bias, a, b) : at::baddbmm(bias, a, b);
  }
  Tensor result = new_result(a.device(), result_shape(a, b), a.scalar_type());
  {
    const c10::AutoGradMode no_history(false);
    multiply(a, b, bias, 1, 1, result);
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

bool wins_at_large_sizes(at::ScalarType type) {
  if (type == at::kFloat) return cpu::has_wide_vectors() && cpu::is_amd();
  return type != at::kDouble && !cpu::multiplies_natively(kernel_dtype(type));
}

at::DimVector result_shape(const Tensor& a, const Tensor& b) {
  at::DimVector shape(a.sizes());
  shape.back() = b.size(-1);
  return shape;
}

bool wins(const Tensor& a, const Tensor& b, const Tensor& bias) {
  const at::ScalarType type = a.scalar_type();
  const auto fits = [&](const Tensor& x) { return x.scalar_type() == type && accelerate::is_plain(x); };
  using accelerate::kNoGain, accelerate::require;
  if (!require(type != at::kDouble, "float64") || !fits(a) || !fits(b) || a.dim() != b.dim() || a.dim() < 2 ||
      a.dim() > 3)
    return false;
  if (a.size(-1) != b.size(-2) || (a.dim() == 3 && a.size(0) != b.size(0))) return false;
  if (bias.defined() && !(fits(bias) && at::is_expandable_to(bias.sizes(), result_shape(a, b)))) return false;
  const int64_t rows = a.size(-2), columns = b.size(-1), depth = a.size(-1);
  const auto [few, many] = std::minmax(rows, columns);
  if (type != at::kFloat && wins_at_large_sizes(type))
    return require(many >= 4 && many * depth >= 32, "too small");
  // Against a tuned library, short sums do not repay the step from sums to the result.
  const bool has_long_sums = many >= 128 && depth >= (rows == few ? 64 : 256);
  if (few <= Product::kThin) {
    return require(cpu::has_wide_vectors(), kNoGain) &&
           require(has_long_sums && (wins_at_large_sizes(type) || many * depth >= 1 << 16), "too small");
  }
  return require(wins_at_large_sizes(type), kNoGain) &&
         require(has_long_sums || (depth >= 32 && few >= 32 && a.numel() >= (1 << 22) / columns),
                 "too small");
}

void multiply(const Tensor& a, const Tensor& b, const Tensor& bias, float beta, float alpha,
              const Tensor& result) {
  const SerialAfterFork serial;
  const Tensor left = readable(a), right = readable(b);
  Tensor offsets;
  Matrices steps{};
  if (bias.defined() && beta != 0) {
    offsets = bias.dim() && bias.stride(-1) > 1 ? bias.contiguous() : bias;
    const auto stride = [&](int64_t d) {
      return offsets.dim() >= -d && offsets.size(d) > 1 ? offsets.stride(d) : 0;
    };
    steps = {offsets.const_data_ptr(), stride(-3), stride(-2), stride(-1)};
  }
  cpu::launch(Product{kernel_dtype(a.scalar_type()), a.dim() == 3 ? a.size(0) : 1, a.size(-2), b.size(-1),
                      a.size(-1), matrices(left), matrices(right), steps, alpha, beta,
                      result.mutable_data_ptr()});
}

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_product(Tensor a, Tensor b, Tensor? bias) -> Tensor", kTags);
  register_composite<product>(m, ProductOp::kName);
}

}  // namespace mxops::ops::product
