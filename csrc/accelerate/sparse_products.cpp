// Stand-ins for products of a sparse matrix with a dense one.
#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_sparse_mm_reduce_impl_backward_native.h>
#include <ATen/ops/_sparse_mm_reduce_impl_native.h>
#include <ATen/ops/addmm_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mm_native.h>
#include <ATen/ops/mv_native.h>

#include "accelerate/stand_in.h"
#include "ops/rows.h"

namespace mxops::accelerate::sparse_products {
namespace {

// CSC is here because it is what backward gets from transposing CSR.
bool is_sparse_product(const Tensor& a, const Tensor& b, int64_t b_rank) {
  if (!require(a.layout() == at::kSparseCsr || a.layout() == at::kSparseCsc,
               "the left operand is not CSR or CSC"))
    return false;
  return a.device() == b.device() && !a.key_set().has_any(c10::python_ks) && a.dim() == 2 &&
         a.dense_dim() == 0 && is_plain(b, device_for(b)) && b.dim() == b_rank && a.size(1) == b.size(0) &&
         a.scalar_type() == b.scalar_type() && is_wanted_on(b);
}

Tensor sparse_product(const Tensor& a, const Tensor& b) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return SparseDotOp::call(a, b, false);
}

Served mm(const Tensor& a, const Tensor& b) {
  return is_sparse_product(a, b, 2) ? sparse_product(a, b) : Served();
}

Served mv(const Tensor& a, const Tensor& b) {
  return is_sparse_product(a, b, 1) ? sparse_product(a, b) : Served();
}

Served addmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
             const at::Scalar& alpha) {
  if (!is_sparse_product(a, b, 2) || !is_plain(bias, device_for(b)) || bias.device() != b.device() ||
      bias.scalar_type() != b.scalar_type() || !at::is_expandable_to(bias.sizes(), {a.size(0), b.size(1)}) ||
      !is_real(beta) || !is_real(alpha)) {
    return {};
  }
  Tensor product = sparse_product(a, b);
  if (alpha.toDouble() != 1) product.mul_(alpha);
  return beta.toDouble() == 0 ? product : product.add_(bias, beta);
}

// The rest is torch.sparse.mm with `reduce`.

using Pair = std::tuple<Tensor, Tensor>;

std::optional<Reduction> served_reduction(const Tensor& a, const Tensor& b, std::string_view reduce) {
  const bool fits = a.layout() == at::kSparseCsr && is_sparse_product(a, b, 2) &&
                    require(a._nnz() > 0, "empty") &&
                    require(a._nnz() < std::numeric_limits<int32_t>::max(), "too large");
  return fits ? ops::rows::reduction_called(reduce) : std::nullopt;
}

// What a mean divides by. Its sums are in this type too, since they may overflow a half type.
Tensor row_lengths(const Tensor& a) {
  return a.crow_indices().diff().clamp_min_(1).to(accumulator_type(a.scalar_type())).unsqueeze(1);
}

ServedPair reduced(const Tensor& a, const Tensor& b, std::string_view reduce) {
  const auto reduction = served_reduction(a, b, reduce);
  if (!reduction) return {};
  const SerialAfterFork serial;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (reduction == Reduction::max || reduction == Reduction::min) {
    const bool has_backward = c10::GradMode::is_enabled() && (a.requires_grad() || b.requires_grad());
    return CsrExtremeOp::call(a.crow_indices(), a.col_indices(), a.values(), b, reduction == Reduction::max,
                              has_backward);
  }
  const at::ScalarType type =
      reduction == Reduction::sum ? b.scalar_type() : accumulator_type(b.scalar_type());
  Tensor out =
      CsrDotOp::call(a.crow_indices(), a.col_indices(), a.values().to(type), a.size(1), b.to(type), false);
  if (reduction == Reduction::mean) out = out.div_(row_lengths(a)).to(b.scalar_type());
  return Pair{out, a.col_indices().new_empty({0})};
}

ServedPair reduced_backward(const Tensor& a, const Tensor& grad, const Tensor& b, std::string_view reduce,
                            const Tensor& /*winners*/, std::array<bool, 2> wanted) {
  const auto reduction = served_reduction(a, b, reduce);
  const bool is_linear = reduction == Reduction::sum || reduction == Reduction::mean;
  if (!require(is_linear, "the gradient of a maximum or minimum") || !is_plain(grad) ||
      grad.scalar_type() != b.scalar_type() || grad.sizes() != at::IntArrayRef{a.size(0), b.size(1)}) {
    return {};
  }
  const SerialAfterFork serial;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Tensor crow = a.crow_indices(), col = a.col_indices();
  const Tensor shares = reduction == Reduction::sum ? grad : grad.div(row_lengths(a));
  const at::ScalarType type = shares.scalar_type();
  Tensor by_a, by_b;
  if (wanted[0]) (by_a = at::empty_like(a)).values().copy_(SampledOp::call(crow, col, shares, b.to(type)));
  if (wanted[1])
    by_b = CsrDotOp::call(crow, col, a.values().to(type), a.size(1), shares, true).to(b.scalar_type());
  return Pair{by_a, by_b};
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"sparse product", reduced, at::native::_sparse_mm_reduce_impl_sparse_csr_cpu, Key::SparseCsrCPU>(
        "_sparse_mm_reduce_impl"),
    stand_in<"sparse product backward", reduced_backward,
             at::native::_sparse_mm_reduce_impl_backward_sparse_csr_cpu, Key::SparseCsrCPU>(
        "_sparse_mm_reduce_impl_backward"),
    stand_in<"sparse product", mm, at::native::_sparse_csr_mm, Key::SparseCsrCPU>("mm"),
    stand_in<"sparse product", addmm, at::native::addmm_sparse_compressed_dense, Key::SparseCsrCPU>("addmm"),
    stand_in<"sparse product", mv, at::native::mv, Key::CompositeExplicitAutograd>("mv"),
#ifdef MXOPS_CUDA
    stand_in<"sparse product", mm, at::native::_sparse_csr_mm, Key::SparseCsrCUDA>("mm"),
    stand_in<"sparse product", addmm, at::native::addmm_sparse_compressed_dense, Key::SparseCsrCUDA>("addmm"),
#endif
};

}  // namespace
}  // namespace mxops::accelerate::sparse_products
