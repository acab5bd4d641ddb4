// Layer norm, RMS norm and rotary embeddings, each in one pass.
#include "kernel/tokens.h"

#include <ATen/ExpandUtils.h>

#include "ops/attention_launch.h"
#include "ops/common.h"

namespace mxops::hybridize::tokens {
namespace {

using NormalizeOp =
    Op<"_normalize", Tensor(const Tensor&, const OptionalTensor&, const OptionalTensor&, double, bool)>;
using RotateOp = Op<"_rotate", Tensor(const Tensor&, const Tensor&, const Tensor&)>;

void check_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias, double, bool) {
  const char* op = NormalizeOp::kName;
  check_narrow_float(op, "x", x);
  MXOPS_CHECK(x.dim() > 0, op, "expected x to have an axis");
  for (const OptionalTensor* each : {&weight, &bias}) {
    MXOPS_CHECK(
        !*each || ((*each)->scalar_type() == x.scalar_type() && (*each)->sizes().equals({x.size(-1)})), op,
        "expected a weight and a bias of x's dtype and of shape [", x.size(-1), "]");
  }
}

Tensor normalize(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias, double epsilon,
                 bool centres) {
  check_norm(x, weight, bias, epsilon, centres);
  const SerialAfterFork serial;
  const Tensor y = new_result(at::kCPU, x.sizes(), x.scalar_type());
  if (!x.numel()) return y;
  cpu::launch(Normalize{
      kernel_dtype(x.scalar_type()), x.numel() / x.size(-1), x.size(-1), x.contiguous().const_data_ptr(),
      weight ? weight->contiguous().const_data_ptr() : nullptr,
      bias ? bias->contiguous().const_data_ptr() : nullptr, float(epsilon), centres, y.mutable_data_ptr()});
  return y;
}

void check_rotation(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  const char* op = RotateOp::kName;
  check_narrow_float(op, "x", x);
  MXOPS_CHECK(x.dim() == 4 && x.size(3) % 2 == 0, op, "expected x to have four axes, the last even, got ",
              x.sizes());
  for (const Tensor* each : {&cos, &sin}) {
    check_same_dtype(op, "x, cos and sin", x, *each);
    MXOPS_CHECK(
        each->dim() == 4 && each->size(3) == x.size(3) && at::is_expandable_to(each->sizes(), x.sizes()), op,
        "expected cos and sin of four axes that broadcast to ", x.sizes(), ", got ", each->sizes());
  }
}

Tensor rotate(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  using namespace ops::attention;
  check_rotation(x, cos, sin);
  const SerialAfterFork serial;
  const Tensor y = new_result(at::kCPU, x.sizes(), x.scalar_type());
  if (!x.numel()) return y;
  cpu::launch(Rotate{kernel_dtype(x.scalar_type()), x.size(0), x.size(1), x.size(2), x.size(3),
                     heads_of(with_contiguous_features(x)), heads_of(with_contiguous_features(cos)),
                     heads_of(with_contiguous_features(sin)), heads_of(y)});
  return y;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_normalize(Tensor x, Tensor? weight, Tensor? bias, float epsilon, bool centres) -> Tensor");
  register_inner<NormalizeOp, normalize, check_norm>(m);
  m.def("_rotate(Tensor x, Tensor cos, Tensor sin) -> Tensor");
  register_inner<RotateOp, rotate, check_rotation>(m);
}

}  // namespace mxops::hybridize::tokens
