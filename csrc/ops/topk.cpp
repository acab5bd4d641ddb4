#include "kernel/topk.h"

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::topk {
namespace {

using Selected = std::tuple<Tensor, Tensor>;

// Returns `dim` counted from the front.
int64_t check(const Tensor& x, int64_t k, int64_t dim) {
  check_strided(TopKOp::kName, "x", x);
  MXOPS_CHECK(is_kernel_float(x.scalar_type()) || at::isIntegralType(x.scalar_type(), /*includeBool=*/true),
              TopKOp::kName, "expected x to hold real floats or integers, got ", dtype_name(x));
  dim = wrap_dim(TopKOp::kName, "dim", dim, x.dim());
  const int64_t n = x.dim() ? x.size(dim) : 1;
  MXOPS_CHECK(0 <= k && k <= n, TopKOp::kName, "expected k in [0, ", n, "], the size of dim ", dim, ", got ",
              k);
  return dim;
}

Selected topk_composite(const Tensor& x, c10::SymInt k, int64_t dim, bool largest, bool sorted) {
  return TopKOp::formula(x, k, check(x, k.guard_int(__FILE__, __LINE__), dim), largest, sorted);
}

Selected topk_kernel(const Tensor& x, c10::SymInt sym_k, int64_t dim, bool largest, bool sorted) {
  const int64_t k = sym_k.expect_int();
  dim = check(x, k, dim);
  const SerialAfterFork serial;
  const at::ScalarType type = x.scalar_type();
  if (x.dim() == 0 || type == at::kUInt64) return topk_composite(x, k, dim, largest, sorted);
  if (!is_kernel_float(type) && !is_index_type(type)) {
    const auto [values, indices] =
        topk_kernel(x.to(x.element_size() < 4 ? at::kInt : at::kLong), k, dim, largest, sorted);
    return {values.to(type), indices};
  }
  at::DimVector shape(x.sizes());
  shape[dim] = k;
  Tensor values = new_result(x.device(), shape, type), indices = new_result(x.device(), shape, at::kLong);
  if (values.numel()) {
    launch(x, TopK{kernel_dtype(type), split_at(x.sizes(), dim), k, largest, sorted,
                   x.contiguous().const_data_ptr(), values.mutable_data_ptr(),
                   indices.mutable_data_ptr<int64_t>()});
  }
  return {std::move(values), std::move(indices)};
}

Gradients rule(const Backward& b) {
  return {b.grad.new_zeros_symint(b.input_shapes[0]).scatter(b.constants[0].toInt(), b.saved[0], b.grad)};
}

Selected topk_autograd(c10::DispatchKeySet keys, const Tensor& x, c10::SymInt k, int64_t dim, bool largest,
                       bool sorted) {
  Selected selected = TopKOp::below_autograd(keys, x, std::move(k), dim, largest, sorted);
  if (!is_differentiated(x)) return selected;
  const Tensor& indices = std::get<1>(selected);
  differentiate(std::get<0>(selected), {"TopKBackward", rule, {x}, {indices}, {dim}},
                [&] { return tangent(x).gather(dim, indices); });
  return selected;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "topk(Tensor x, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor values, Tensor "
      "indices)",
      kTags);
  register_kernels<topk_kernel, topk_composite, topk_autograd>(m, TopKOp::kName);
}

}  // namespace mxops::ops::topk
