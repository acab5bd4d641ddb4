// `dropout` draws a seed and hands it to `_seeded_dropout`, a pure function: torch.compile would merge two
// equal calls of a random custom operator. For a given seed that function is linear and its own transpose, so
// it is also its own backward and forward derivative, and the seed is all that has to be saved.
#include "kernel/dropout.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::dropout {
namespace {

using Seeded = Op<"_seeded_dropout", Tensor(const Tensor&, const Tensor&, double, at::IntArrayRef)>;

// Returns the shape of the mask.
Shape check(const Tensor& x, double p, at::IntArrayRef axes) {
  check_float(DropoutOp::kName, "x", x);
  MXOPS_CHECK(0 <= p && p <= 1, DropoutOp::kName, "expected p in [0, 1], got ", p);
  Shape mask(x.sym_sizes().begin(), x.sym_sizes().end());
  for (const int64_t axis : axes) {
    const int64_t dim = wrap_dim(DropoutOp::kName, "axes", axis, x.dim());
    if (!mask.empty()) mask[dim] = 1;
  }
  return mask;
}

Tensor seeded_kernel(const Tensor& x, const Tensor& seed, double p, at::IntArrayRef axes) {
  const Shape mask_shape = check(x, p, axes);
  MXOPS_CHECK(seed.scalar_type() == at::kLong && seed.numel() == 1, Seeded::kName,
              "expected seed to be one int64, got ", seed.numel(), " of ", dtype_name(seed));
  const SerialAfterFork serial;
  const Tensor packed = densely_packed(x);
  Tensor y = new_result(x.device(), packed.sizes(), packed.strides(), packed.scalar_type());
  if (x.numel() == 0) return y;

  // The mask is numbered row by row whatever x's strides are, since a gradient may arrive with other strides.
  at::DimVector mask_strides(x.dim());
  int64_t mask_size = 1;
  for (int64_t d = x.dim() - 1; d >= 0; --d) {
    const int64_t size = mask_shape[d].expect_int();
    mask_strides[d] = size == 1 ? 0 : mask_size;
    mask_size *= size;
  }
  Layout<1> mask;
  for (const int64_t d : memory_order(packed)) mask.add_outer_axis(x.size(d), {mask_strides[d]});
  launch(x, Dropout{kernel_dtype(x.scalar_type()), packed.const_data_ptr(), y.mutable_data_ptr(),
                    seed.to(x.device()).const_data_ptr<int64_t>(), p, mask, mask_size});
  // On the CPU, torch multiplies by a mask that is laid out as y is.
  return x.is_cpu() && !has_row_major_strides(x) ? with_strides(y, elementwise_strides(x, y)) : y;
}

// Reached only by a graph that was traced on the CPU and then moved. It gives the CPU's mask.
Tensor seeded_composite(const Tensor& x, const Tensor& seed, double p, at::IntArrayRef axes) {
  const Tensor ones = at::ones_symint(check(x, p, axes), accumulator_type(x.scalar_type()));
  return x.mul(seeded_kernel(ones, seed, p, {}).to(x.device())).to(x.scalar_type());
}

Gradients rule(const Backward& b) {
  const Tensor grad =
      Seeded::call(b.grad, b.saved[0], b.constants[0].toDouble(), b.constants[1].toDimVector());
  if (b.constants[2].isNone() || !has_own_strides(b.grad)) return {grad};
  const Tensor torchs_mask =  // never read
      at::from_blob(grad.data_ptr(), grad.sizes(), b.constants[2].toDimVector(), grad.options());
  return {with_strides(grad, elementwise_strides(b.grad, torchs_mask))};
}

Tensor seeded_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& seed, double p,
                       at::IntArrayRef axes) {
  Tensor y = Seeded::below_autograd(keys, x, seed, p, axes);
  if (!is_differentiated(x)) return y;
  c10::IValue mask_strides;
  if (has_own_strides(x)) {
    mask_strides = x.is_non_overlapping_and_dense() ? x.strides().vec()
                                                    : at::infer_dense_strides(x.sizes(), x.strides());
  }
  differentiate(y, {"DropoutBackward", rule, {x}, {seed}, {p, axes, mask_strides}},
                [&] { return Seeded::call(tangent(x), seed, p, axes); });
  return y;
}

Tensor dropout(const Tensor& x, double p, bool training, at::IntArrayRef axes) {
  check(x, p, axes);
  if (!training || p == 0) return x;
  if (has_kernels(x)) {
    const Tensor seed =
        at::randint(std::numeric_limits<int64_t>::max(), {}, at::device(x.device()).dtype(at::kLong));
    return Seeded::call(x, seed, p, axes);
  }
  return axes.empty() || x.sym_numel() == 0 ? at::dropout(x, p, true) : DropoutOp::formula(x, p, true, axes);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("dropout(Tensor x, float p=0.5, bool training=True, int[] axes=[]) -> Tensor",
        {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded, at::Tag::maybe_aliasing_or_mutating});
  register_composite<dropout>(m, DropoutOp::kName);
  m.def("_seeded_dropout(Tensor x, Tensor seed, float p, int[] axes) -> Tensor", kTags);
  register_kernels<seeded_kernel, seeded_composite, seeded_autograd>(m, Seeded::kName);
}

}  // namespace mxops::ops::dropout
