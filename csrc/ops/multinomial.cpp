// The pure function behind a draw: each of `uniform` picks the category where the running sum passes it. A
// row gets -1 from the first sample that cannot be drawn.
#include "kernel/multinomial.h"

#include "ops/common.h"

namespace mxops::ops::multinomial {
namespace {

void check(const Tensor& weights, const Tensor& uniform, bool /*replacement*/) {
  const char* op = MultinomialOp::kName;
  check_float(op, "weights", weights);
  check_strided(op, "uniform", uniform);
  MXOPS_CHECK(
      weights.dim() > 0 && weights.numel() > 0 && uniform.dim() == weights.dim() &&
          uniform.sizes().slice(0, weights.dim() - 1) == weights.sizes().slice(0, weights.dim() - 1) &&
          uniform.numel() > 0 && uniform.scalar_type() == at::kDouble,
      op, "expected weights [..., categories] and float64 uniform [..., samples], got ", weights.sizes(),
      " and ", dtype_name(uniform), " ", uniform.sizes());
}

Tensor kernel(const Tensor& weights, const Tensor& uniform, bool replacement) {
  check(weights, uniform, replacement);
  const SerialAfterFork serial;
  const Tensor drawn = new_result(at::kCPU, uniform.sizes(), at::kLong);
  cpu::launch(Multinomial{kernel_dtype(weights.scalar_type()), drawn.numel() / drawn.size(-1),
                          weights.size(-1), drawn.size(-1), replacement,
                          weights.contiguous().const_data_ptr(),
                          uniform.contiguous().const_data_ptr<double>(), drawn.mutable_data_ptr<int64_t>()});
  return drawn;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_multinomial(Tensor weights, Tensor uniform, bool replacement) -> Tensor");
  register_inner<MultinomialOp, kernel, check>(m);
}

}  // namespace mxops::ops::multinomial
