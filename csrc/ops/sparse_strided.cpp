// The strided form of the sparse product: a CSR matrix as three ordinary tensors, which compilers can trace.
#include "kernel/sparse.h"
#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::sparse_strided {
namespace {

// Users mostly arrive by this name.
constexpr const char* kDot = SparseDotOp::kName;

void check_pattern(const Tensor& crow, const Tensor& col, const Tensor& dense) {
  check_strided(kDot, "crow", crow);
  check_strided(kDot, "col", col);
  check_same_dtype(kDot, "crow and col", crow, col);
  MXOPS_CHECK(is_index_type(col.scalar_type()), kDot, "expected int32 or int64 indices, got ",
              dtype_name(col));
  MXOPS_CHECK(crow.dim() == 1 && crow.numel() > 0 && col.dim() == 1, kDot,
              "expected 1-D crow and col, with one offset more than there are rows, got the shapes ",
              crow.sizes(), " and ", col.sizes());
  check_same_device(kDot, "the offsets and the dense operand", crow, dense);
  check_same_device(kDot, "the columns and the dense operand", col, dense);
}

// Returns the shape of the result.
at::DimVector check_dot(const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns,
                        const Tensor& b, bool transpose) {
  check_float(kDot, "a", values);
  check_float(kDot, "b", b);
  check_pattern(crow, col, b);
  check_same_dtype(kDot, "a and b", values, b);
  check_same_device(kDot, "a and b", values, b);
  MXOPS_CHECK(values.sizes() == col.sizes(), kDot, "expected one value for each of the ", col.numel(),
              " column indices, got the shape ", values.sizes());
  MXOPS_CHECK(columns >= 0, kDot, "expected a number of columns of 0 or more, got ", columns);
  const int64_t rows = crow.numel() - 1, inner = transpose ? rows : columns;
  MXOPS_CHECK((b.dim() == 1 || b.dim() == 2) && b.size(0) == inner, kDot,
              "expected b to be a vector or matrix with ", inner, " rows, for a of shape [", rows, ", ",
              columns, "]", transpose ? " transposed" : "", ", got the shape ", b.sizes());
  at::DimVector shape(b.sizes());
  shape[0] = transpose ? columns : rows;
  return shape;
}

void check_sampled(const Tensor& crow, const Tensor& col, const Tensor& left, const Tensor& right) {
  check_float(SampledOp::kName, "left", left);
  check_same_dtype(SampledOp::kName, "left and right", left, right);
  check_same_device(SampledOp::kName, "left and right", left, right);
  check_pattern(crow, col, left);
  MXOPS_CHECK((left.dim() == 1 || left.dim() == 2) && right.dim() == left.dim() &&
                  left.size(0) + 1 == crow.numel() && left.sizes().slice(1) == right.sizes().slice(1),
              SampledOp::kName, "expected left to have ", crow.numel() - 1, " rows as wide as right's, got ",
              left.sizes(), " and ", right.sizes());
}

// Names the first fault in the indices, if there is one. Kernels only notice that there is.
void check_indices(const Tensor& crow, const Tensor& col, int64_t columns) {
  const auto at = [](const Tensor& tensor, int64_t i) { return tensor[i].item<int64_t>(); };
  const auto first_of = [&](const Tensor& flags) {
    return flags.any().item<bool>() ? at(flags.nonzero(), 0) : -1;
  };
  const char* op = "sparse_dot, sparse_sum or sparse_mean";
  MXOPS_CHECK(at(crow, 0) == 0 && at(crow, -1) == col.numel(), op,
              "expected row offsets that run from 0 to the ", col.numel(), " stored entries, got ",
              at(crow, 0), " to ", at(crow, -1));
  const int64_t row = first_of(crow.slice(0, 1).lt(crow.slice(0, 0, -1)));
  MXOPS_CHECK(row < 0, op, "expected row offsets that never decrease, got ", at(crow, row), " then ",
              at(crow, row + 1), " at row ", row);
  const int64_t entry = first_of(col.lt(0).logical_or(col.to(at::kLong).ge(columns)));
  MXOPS_CHECK(entry < 0, op, "expected column indices in [0, ", columns, "), got ", at(col, entry),
              " at entry ", entry);
}

// Calls `use(pattern)`, and explains a malformed pattern.
template <class F>
void with_pattern(const Tensor& crow, const Tensor& col, int64_t columns, F use) {
  try {
    use(CsrPattern{kernel_dtype(col.scalar_type()), crow.numel() - 1, columns, col.numel(),
                   crow.contiguous().const_data_ptr(), col.contiguous().const_data_ptr()});
  } catch (const MalformedCsr&) {
    check_indices(crow, col, columns);
    MXOPS_CHECK(false, kDot, "the indices changed while they were being read");
  }
}

int64_t width_of(const Tensor& dense) { return dense.dim() == 2 ? dense.size(1) : 1; }

Tensor with_contiguous_rows(const Tensor& dense) {
  return width_of(dense) <= 1 || dense.stride(1) == 1 ? dense : dense.contiguous();
}

DenseRows rows_of(const Tensor& dense) { return {dense.const_data_ptr(), dense.stride(0)}; }

Tensor dot_kernel(const Tensor& crow, const Tensor& col, const Tensor& values, c10::SymInt columns,
                  const Tensor& b, bool transpose) {
  const at::DimVector shape = check_dot(crow, col, values, columns.expect_int(), b, transpose);
  const SerialAfterFork serial;
  const Tensor out = new_result(b.device(), shape, accumulator_type(b.scalar_type()));
  const Tensor stored = values.contiguous(), dense = with_contiguous_rows(b);
  with_pattern(crow, col, columns.expect_int(), [&](CsrPattern pattern) {
    const CsrProduct product{
        kernel_dtype(b.scalar_type()), pattern, stored.const_data_ptr(), rows_of(dense), width_of(b),
        out.mutable_data_ptr()};
    transpose ? launch(b, CsrTransposedDot{product}) : launch(b, CsrDot{product});
  });
  return out.to(b.scalar_type());
}

Tensor sampled_kernel(const Tensor& crow, const Tensor& col, const Tensor& left, const Tensor& right) {
  check_sampled(crow, col, left, right);
  const SerialAfterFork serial;
  const Tensor out = new_result(col.device(), col.sizes(), accumulator_type(left.scalar_type()));
  with_pattern(crow, col, right.size(0), [&](CsrPattern pattern) {
    launch(col, CsrSampledDot{kernel_dtype(left.scalar_type()), pattern, rows_of(with_contiguous_rows(left)),
                              rows_of(with_contiguous_rows(right)), width_of(left), out.mutable_data_ptr()});
  });
  return out.to(left.scalar_type());
}

Tensor dot_composite(const Tensor& crow, const Tensor& col, const Tensor& values, c10::SymInt columns,
                     const Tensor& b, bool transpose) {
  check_dot(crow, col, values, columns.expect_int(), b, transpose);
  check_indices(crow, col, columns.expect_int());
  return CsrDotOp::formula(crow, col, values, std::move(columns), b, transpose);
}

Tensor sampled_composite(const Tensor& crow, const Tensor& col, const Tensor& left, const Tensor& right) {
  check_sampled(crow, col, left, right);
  check_indices(crow, col, right.size(0));
  return SampledOp::formula(crow, col, left, right);
}

// The largest or smallest of the terms that `csr_dot` would sum; 0 for an empty row. With `keeps_winners`,
// also the entry that each came from, or else the number of entries.
void check_extreme(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
                   bool /*largest*/, bool /*keeps_winners*/) {
  MXOPS_CHECK(b.dim() == 2, CsrExtremeOp::kName, "expected b to be a matrix, got the shape ", b.sizes());
  check_dot(crow, col, values, b.size(0), b, false);
}

std::tuple<Tensor, Tensor> extreme_kernel(const Tensor& crow, const Tensor& col, const Tensor& values,
                                          const Tensor& b, bool largest, bool keeps_winners) {
  check_extreme(crow, col, values, b, largest, keeps_winners);
  const SerialAfterFork serial;
  const Tensor wide_col = col.to(at::kLong), out = b.new_zeros({crow.numel() - 1, b.size(1)});
  const Tensor winners =
      keeps_winners ? wide_col.new_full(out.sizes(), col.numel()) : wide_col.new_empty({0});
  with_pattern(crow.to(at::kLong), wide_col, b.size(0), [&](CsrPattern pattern) {
    if (out.numel() == 0) return;
    cpu::launch(CsrExtreme{kernel_dtype(b.scalar_type()), largest, pattern,
                           values.contiguous().const_data_ptr(), b.contiguous().const_data_ptr(), b.size(1),
                           out.mutable_data_ptr(),
                           keeps_winners ? winners.mutable_data_ptr<int64_t>() : nullptr});
  });
  return {out, winners.to(col.scalar_type())};
}

// Both operators are bilinear, and each one's derivatives are calls of the two.

Gradients dot_rule(const Backward& backward) {
  const Tensor &g = backward.grad, &crow = backward.saved[0], &col = backward.saved[1];
  const Tensor &values = backward.saved[2], &b = backward.saved[3];
  const bool transpose = backward.constants[0].toBool();
  const c10::SymInt columns = transpose ? g.sym_size(0) : backward.input_shapes[1][0];
  return {backward.wanted[0] ? SampledOp::call(crow, col, transpose ? b : g, transpose ? g : b) : Tensor(),
          backward.wanted[1] ? CsrDotOp::call(crow, col, values, columns, g, !transpose) : Tensor()};
}

Gradients sampled_rule(const Backward& backward) {
  const Tensor &g = backward.grad, &crow = backward.saved[0], &col = backward.saved[1];
  const c10::SymInt columns = backward.input_shapes[1][0];
  return {backward.wanted[0] ? CsrDotOp::call(crow, col, g, columns, backward.saved[3], false) : Tensor(),
          backward.wanted[1] ? CsrDotOp::call(crow, col, g, columns, backward.saved[2], true) : Tensor()};
}

// `recording` lacks the tensors, and `again(first, second)` calls the operator with other factors.
template <class Again>
void attach(const Tensor& out, const Tensor& crow, const Tensor& col, const Tensor& first,
            const Tensor& second, Recording recording, Again again) {
  if (!is_differentiated(first, second)) return;
  const auto total = [&] {
    return add_defined(has_tangent(first) ? again(tangent(first), primal(second)) : Tensor(),
                       has_tangent(second) ? again(primal(first), tangent(second)) : Tensor());
  };
  const Tensor none;
  differentiate(out,
                {recording.name,
                 recording.rule,
                 {first, second},
                 {crow, col, second.requires_grad() ? first : none, first.requires_grad() ? second : none},
                 recording.constants},
                total);
}

Tensor dot_autograd(c10::DispatchKeySet keys, const Tensor& crow, const Tensor& col, const Tensor& values,
                    c10::SymInt columns, const Tensor& b, bool transpose) {
  Tensor out = CsrDotOp::below_autograd(keys, crow, col, values, columns, b, transpose);
  attach(
      out, crow, col, values, b, {"SparseDotBackward", dot_rule, {}, {}, {transpose}},
      [&](const Tensor& v, const Tensor& x) { return CsrDotOp::call(crow, col, v, columns, x, transpose); });
  return out;
}

Tensor sampled_autograd(c10::DispatchKeySet keys, const Tensor& crow, const Tensor& col, const Tensor& left,
                        const Tensor& right) {
  Tensor out = SampledOp::below_autograd(keys, crow, col, left, right);
  attach(out, crow, col, left, right, {"SampledDotBackward", sampled_rule, {}, {}, {}},
         [&](const Tensor& l, const Tensor& r) { return SampledOp::call(crow, col, l, r); });
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "csr_dot(Tensor crow, Tensor col, Tensor values, SymInt columns, Tensor b, bool transpose_a=False) -> "
      "Tensor",
      kTags);
  register_kernels<dot_kernel, dot_composite, dot_autograd>(m, CsrDotOp::kName);
  m.def("_csr_sampled_dot(Tensor crow, Tensor col, Tensor left, Tensor right) -> Tensor", kTags);
  register_kernels<sampled_kernel, sampled_composite, sampled_autograd>(m, SampledOp::kName);
  m.def(
      "_csr_extreme(Tensor crow, Tensor col, Tensor values, Tensor b, bool largest, bool keeps_winners) -> "
      "(Tensor, Tensor)");
  register_inner<CsrExtremeOp, extreme_kernel, check_extreme>(m);
}

}  // namespace mxops::ops::sparse_strided
