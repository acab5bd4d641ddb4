// The sparse operators, each made of `csr_dot`.
#include <ATen/ops/_convert_indices_from_coo_to_csr.h>
#include <ATen/ops/isin.h>
#include <torch/csrc/autograd/function.h>

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::sparse {
namespace {

struct Csr {
  Tensor crow, col, values;
  c10::SymInt columns;
  bool transposed;  // a CSC matrix is the CSR form of its transpose
};

Csr from_coo(const char* op, const Tensor& a) {
  MXOPS_CHECK(!a.is_cuda() || !is_capturing_graph(), op,
              "a COO tensor cannot be captured in a CUDA graph, since checking and sorting it waits for the "
              "device. Call to_sparse_csr() beforehand");
  // torch's conversions trust the indices.
  for (int64_t dim = 0; dim < 2 && a._nnz() > 0; ++dim) {
    const auto [least, most] = a._indices()[dim].aminmax();
    MXOPS_CHECK(least.item<int64_t>() >= 0 && most.item<int64_t>() < a.size(dim), op, "expected ",
                dim ? "column" : "row", " indices in [0, ", a.size(dim), "), got ", least.item<int64_t>(),
                " to ", most.item<int64_t>());
  }
  const Tensor sorted = a.coalesce(), indices = sorted.indices();
  return {at::_convert_indices_from_coo_to_csr(indices[0], a.size(0)), indices[1], sorted.values(), a.size(1),
          false};
}

bool has_sorted_distinct_columns(const Tensor& crow, const Tensor& col) {
  const Tensor descents = col.slice(0, 1).le(col.slice(0, 0, -1)).nonzero().add(1);
  return at::isin(descents, crow).all().item<bool>();
}

// The backward of torch's constructor sorts and merges a row's entries, and so would hand the values that `a`
// was made from each other's gradients. Where that would happen, their gradient goes round it.
Csr from_compressed(const Tensor& a, Tensor crow, Tensor col, c10::SymInt columns, bool transposed) {
  Tensor values = a.values();
  if (needs_gradient(a) && a.grad_fn() && a.grad_fn()->name() == "SparseCompressedTensorBackward0" &&
      !has_sorted_distinct_columns(crow, col)) {
    values = values.detach();
    torch::autograd::impl::set_gradient_edge(values, a.grad_fn()->next_edge(0));
  }
  return {std::move(crow), std::move(col), std::move(values), std::move(columns), transposed};
}

Csr unpack(const char* op, const Tensor& a) {
  MXOPS_CHECK(a.defined(), op, "expected a to be a tensor, got None");
  const at::Layout layout = a.layout();
  MXOPS_CHECK(layout == at::kSparseCsr || layout == at::kSparseCsc || layout == at::kSparse, op,
              "expected a to be a CSR, CSC or COO tensor, got layout ", layout);
  MXOPS_CHECK(a.dim() == 2 && a.dense_dim() == 0, op,
              "expected a to have two axes, both sparse, got the shape ", a.sym_sizes(), " with ",
              a.dense_dim(), " dense");
  if (layout == at::kSparse) return from_coo(op, a);
  if (layout == at::kSparseCsc)
    return from_compressed(a, a.ccol_indices(), a.row_indices(), a.sym_size(0), true);
  return from_compressed(a, a.crow_indices(), a.col_indices(), a.sym_size(1), false);
}

Tensor sparse_dot(const Tensor& a, const Tensor& b, bool transpose_a) {
  const SerialAfterFork serial;
  const Csr csr = unpack(SparseDotOp::kName, a);
  return CsrDotOp::call(csr.crow, csr.col, csr.values, csr.columns, b, transpose_a != csr.transposed);
}

// A product with a vector of ones, which the kernel sees as one repeated element.
Tensor reduce(const char* op, const Csr& csr, int64_t dim, bool mean) {
  check_float(op, "a", csr.values);
  check_strided(op, "crow", csr.crow);
  MXOPS_CHECK(csr.crow.dim() == 1 && csr.crow.sym_size(0) > 0 && csr.columns >= 0, op,
              "expected a 1-D crow with at least one offset and 0 or more columns, got the shape ",
              csr.crow.sym_sizes(), " and ", csr.columns);
  const bool down_columns = (wrap_dim(op, "dim", dim, 2) == 0) != csr.transposed;
  const c10::SymInt count = down_columns ? csr.crow.sym_size(0) - 1 : csr.columns;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // Widened first, since a sum may overflow a half type where the mean does not.
  const Tensor values = csr.values.to(accumulator_type(csr.values.scalar_type()));
  const Tensor ones = values.new_ones({1}).expand_symint({count});
  const Tensor sums = CsrDotOp::call(csr.crow, csr.col, values, csr.columns, ones, down_columns);
  return (mean ? sums.div(count) : sums).to(csr.values.scalar_type());
}

template <bool Mean>
Tensor sparse_reduce(const Tensor& a, int64_t dim) {
  const char* op = Mean ? "sparse_mean" : "sparse_sum";
  const SerialAfterFork serial;
  return reduce(op, unpack(op, a), dim, Mean);
}

template <bool Mean>
Tensor csr_reduce(const Tensor& crow, const Tensor& col, const Tensor& values, c10::SymInt columns,
                  int64_t dim) {
  const SerialAfterFork serial;
  return reduce(Mean ? "csr_mean" : "csr_sum", {crow, col, values, std::move(columns), false}, dim, Mean);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("sparse_dot(Tensor a, Tensor b, bool transpose_a=False) -> Tensor");
  m.def("sparse_sum(Tensor a, int dim) -> Tensor");
  m.def("sparse_mean(Tensor a, int dim) -> Tensor");
  m.def("csr_sum(Tensor crow, Tensor col, Tensor values, SymInt columns, int dim) -> Tensor", kTags);
  m.def("csr_mean(Tensor crow, Tensor col, Tensor values, SymInt columns, int dim) -> Tensor", kTags);
  register_composite<sparse_dot>(m, "sparse_dot");
  register_composite<sparse_reduce<false>>(m, "sparse_sum");
  register_composite<sparse_reduce<true>>(m, "sparse_mean");
  register_composite<csr_reduce<false>>(m, "csr_sum");
  register_composite<csr_reduce<true>>(m, "csr_mean");
}

}  // namespace mxops::ops::sparse
