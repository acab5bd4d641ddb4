// Derivatives of the broadcast operators. At ties, zeros and NaN they follow torch's conventions.
#include "ops/broadcast_backward.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/where.h>

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::broadcast_backward {
namespace {

using ReduceOp = Op<"_broadcast_backward", Tensor(const Tensor&, const OptionalTensor&, c10::SymIntArrayRef)>;

Tensor mul(const Tensor& a, const Tensor& b) { return BroadcastOp<"broadcast_mul">::call(a, b); }
Tensor div(const Tensor& a, const Tensor& b) { return BroadcastOp<"broadcast_div">::call(a, b); }

// grad * factor, summed to `shape`.
Tensor reduce_composite(const Tensor& grad, const OptionalTensor& factor, c10::SymIntArrayRef shape) {
  const Tensor sums = at::sum_to(factor ? grad.mul(*factor) : grad, shape);
  return sums.is_same(grad) ? grad.clone(at::MemoryFormat::Contiguous) : sums.contiguous();
}

Tensor reduce_kernel(const Tensor& grad, const OptionalTensor& factor, c10::SymIntArrayRef sym_shape) {
  const at::IntArrayRef shape = C10_AS_INTARRAYREF_SLOW(sym_shape);
  check_float(ReduceOp::kName, "grad", grad);
  MXOPS_CHECK(at::is_expandable_to(shape, grad.sizes()), ReduceOp::kName,
              "expected a shape that broadcasts to ", grad.sizes(), ", got ", shape);
  const SerialAfterFork serial;
  if (factor && (factor->sizes() != grad.sizes() || factor->strides() != grad.strides() ||
                 factor->scalar_type() != grad.scalar_type() || factor->device() != grad.device())) {
    return reduce_kernel(mul(grad, *factor), std::nullopt, sym_shape);
  }
  if (grad.numel() == 0) return reduce_composite(grad, factor, sym_shape);
  if (!grad.is_non_overlapping_and_dense())
    return reduce_kernel(factor ? mul(grad, *factor) : grad.clone(), std::nullopt, sym_shape);

  Layout<1> layout;
  at::DimVector strides(shape.size());
  int64_t next_stride = 1;
  for (const int64_t d : memory_order(grad)) {
    const int64_t own = d - (grad.dim() - shape.size()), size = own < 0 ? 1 : shape[own];
    layout.add_outer_axis(grad.size(d), {size == 1 ? 0 : next_stride});
    if (own >= 0) strides[own] = next_stride;
    next_stride *= size;
  }
  const Tensor sums = new_result(grad.device(), shape, strides, accumulator_type(grad.scalar_type()));
  launch(grad, BroadcastBackward{kernel_dtype(grad.scalar_type()), layout, grad.const_data_ptr(),
                                 factor ? factor->const_data_ptr() : nullptr, sums.mutable_data_ptr()});
  return sums.to(grad.scalar_type()).contiguous();
}

Tensor reduce_autograd(c10::DispatchKeySet keys, const Tensor& grad, const OptionalTensor& factor,
                       c10::SymIntArrayRef shape) {
  if (is_differentiated(grad, factor.value_or(Tensor()))) return reduce_composite(grad, factor, shape);
  return ReduceOp::below_autograd(keys, grad, factor, shape);
}

// g times the derivative of `out` by a (side 0) or by b (side 1). It serves both modes of differentiation.
Tensor chain(Binary op, int side, const Tensor& g, const Tensor& a, const Tensor& b, const Tensor& out) {
  const Tensor &own = side ? b : a, &other = side ? a : b;
  switch (op) {
    case Binary::add:
      return g;
    case Binary::sub:
      return side ? g.neg() : g;
    case Binary::mul:
      return mul(g, other);
    case Binary::div:
      return side ? mul(g.neg(), div(div(a, b), b)) : div(g, b);
    case Binary::maximum:
    case Binary::minimum:
      return at::where(a.eq(b), g.div(2), g)
          .masked_fill(op == Binary::maximum ? own.lt(other) : own.gt(other), 0);
    case Binary::power:
      if (side == 0) {
        const Tensor exponent = b.to(out.scalar_type());
        const Tensor slope = mul(exponent, BroadcastOp<"broadcast_power">::call(a, exponent.sub(1)));
        return at::where(b.eq(0), 0, mul(g, slope));
      }
      return mul(g, at::where(a.eq(0).logical_and(b.ge(0)), 0, mul(out, a.to(out.scalar_type()).log())));
    default:
      return mul(g, div(own, out));
  }
}

// Whether no axis was broadcast. With symbolic sizes, "not known to be" is enough: the sum is then a copy.
bool is_known_equal(c10::SymIntArrayRef first, c10::SymIntArrayRef second) {
  return std::equal(
      first.begin(), first.end(), second.begin(), second.end(),
      [](const auto& i, const auto& j) { return i.sym_eq(j).statically_known_true(__FILE__, __LINE__); });
}

Gradients rule(const Backward& backward) {
  const auto op = static_cast<Binary>(backward.constants[0].toInt());
  const Tensor &g = backward.grad, &a = backward.saved[0], &b = backward.saved[1], &out = backward.saved[2];
  Gradients gradients(2);
  for (const int side : {0, 1}) {
    if (!backward.wanted[side]) continue;
    const c10::SymIntArrayRef shape = backward.input_shapes[side];
    if (is_known_equal(shape, g.sym_sizes())) {
      gradients[side] = chain(op, side, g, a, b, out);
    } else if (op == Binary::mul) {
      gradients[side] = ReduceOp::call(g, side ? a : b, shape);
    } else if (op == Binary::add || op == Binary::sub) {
      gradients[side] = chain(op, side, ReduceOp::call(g, std::nullopt, shape), a, b, out);
    } else {
      gradients[side] = ReduceOp::call(chain(op, side, g, a, b, out), std::nullopt, shape);
    }
  }
  return gradients;
}

}  // namespace

void attach(Binary op, const Tensor& a, const Tensor& b, const Tensor& out) {
  // Saving no more than torch does frees the same memory, and allows the same changes in place.
  const bool linear = op == Binary::add || op == Binary::sub,
             keeps_out = op == Binary::power || op == Binary::hypot;
  const bool keeps_a = op == Binary::mul || op == Binary::div ? b.requires_grad() : !linear;
  const bool keeps_b = op == Binary::mul ? a.requires_grad() : !linear;
  const Tensor none;
  const auto part = [&](int side, const Tensor& operand) {
    return has_tangent(operand) ? chain(op, side, tangent(operand), primal(a), primal(b), out) : Tensor();
  };
  const auto total = [&] {
    const Tensor sum = add_defined(part(0, a), part(1, b)).expand_symint(out.sym_sizes());
    return sum.to(out.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  };
  differentiate(out,
                {"BroadcastBackward",
                 rule,
                 {a, b},
                 {keeps_a ? a : none, keeps_b ? b : none, keeps_out ? out : none},
                 {static_cast<int64_t>(op)}},
                total);
}

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_broadcast_backward(Tensor grad, Tensor? factor, SymInt[] shape) -> Tensor", kTags);
  register_kernels<reduce_kernel, reduce_composite, reduce_autograd>(m, ReduceOp::kName);
}

}  // namespace mxops::ops::broadcast_backward
