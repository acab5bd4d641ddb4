// Stand-ins for products of a sparse matrix with a dense one.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/addmm_native.h>
#include <ATen/ops/mm_native.h>
#include <ATen/ops/mv_native.h>

#include "ops/stand_in.h"

namespace mxops::ops::accelerate::sparse_products {
namespace {

// CSC is here because it is what backward gets from transposing CSR.
bool is_sparse_product(const Tensor& a, const Tensor& b, int64_t b_rank) {
  if (a.layout() != at::kSparseCsr && a.layout() != at::kSparseCsc) return false;
  return a.is_cpu() && !a.key_set().has_any(c10::python_ks) && a.dim() == 2 && a.dense_dim() == 0 &&
         is_plain(b) && b.dim() == b_rank && a.size(1) == b.size(0) && a.scalar_type() == b.scalar_type();
}

Tensor sparse_product(const Tensor& a, const Tensor& b) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return replace<"sparse product", SparseDotOp>(a, b, false);
}

Tensor mm(const Tensor& a, const Tensor& b) {
  return is_sparse_product(a, b, 2) ? sparse_product(a, b) : at::native::_sparse_csr_mm(a, b);
}

Tensor mv(const Tensor& a, const Tensor& b) {
  return is_sparse_product(a, b, 1) ? sparse_product(a, b) : at::native::mv(a, b);
}

Tensor addmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
             const at::Scalar& alpha) {
  if (!is_sparse_product(a, b, 2) || !is_plain(bias) || bias.scalar_type() != b.scalar_type() ||
      !at::is_expandable_to(bias.sizes(), {a.size(0), b.size(1)}) || !is_real(beta) || !is_real(alpha)) {
    return at::native::addmm_sparse_compressed_dense(bias, a, b, beta, alpha);
  }
  Tensor product = sparse_product(a, b);
  if (alpha.toDouble() != 1) product.mul_(alpha);
  return beta.toDouble() == 0 ? product : product.add_(bias, beta);
}

const StandIn kStandIns[] = {
    stand_in<"sparse product", mm>("mm", Key::SparseCsrCPU),
    stand_in<"sparse product", addmm>("addmm", Key::SparseCsrCPU),
    stand_in<"sparse product", mv>("mv", Key::CompositeExplicitAutograd),
};

}  // namespace
}  // namespace mxops::ops::accelerate::sparse_products
