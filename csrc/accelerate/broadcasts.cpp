// Stand-ins for arithmetic between two shapes.
#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/add_cpu_dispatch.h>
#include <ATen/ops/div_cpu_dispatch.h>
#include <ATen/ops/maximum_cpu_dispatch.h>
#include <ATen/ops/minimum_cpu_dispatch.h>
#include <ATen/ops/mul_cpu_dispatch.h>
#include <ATen/ops/sub_cpu_dispatch.h>

#include "accelerate/stand_in.h"

namespace mxops::accelerate::broadcasts {
namespace {

bool broadcast_wins(const Tensor& a, const Tensor& b) {
  if (!require(a.numel() > 1 && b.numel() > 1 && a.sizes() != b.sizes(), "nothing to broadcast") ||
      !require(a.scalar_type() == b.scalar_type(), "two dtypes")) {
    return false;
  }
  // Small calls leave early, on a bound for their size.
  const int64_t most_elements = std::min(double(a.numel()) * b.numel(), 0x1p48);
  if (!accept(policy::broadcast(most_elements, a.element_size(), 0)) || !is_plain(a) || !is_plain(b))
    return false;
  if (!at::are_expandable(a.sizes(), b.sizes())) return false;
  const at::DimVector shape = at::infer_size_dimvector(a.sizes(), b.sizes());
  const Tensor& larger = a.numel() < b.numel() ? b : a;
  const bool row_major = a.is_contiguous() && b.is_contiguous();
  if (!require(row_major || (larger.sizes() == shape && larger.is_non_overlapping_and_dense()),
               "not contiguous"))
    return false;
  at::DimVector order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const Layout<2> layout = broadcast_layout(a, b, shape, row_major ? order : memory_order(larger));
  return accept(policy::broadcast(layout.numel, a.element_size(), layout.size[0]));
}

template <Name Ours>
Served binary(const Tensor& a, const Tensor& b) {
  if (!broadcast_wins(a, b)) return {};
  return BroadcastOp<Ours>::call(a, b);
}

template <Name Ours>
Served scaled_binary(const Tensor& a, const Tensor& b, const at::Scalar& alpha) {
  return require(is_real(alpha) && alpha.toDouble() == 1, "alpha is not 1") ? binary<Ours>(a, b) : Served();
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"add", scaled_binary<"broadcast_add">, at::cpu::add>("add.Tensor"),
    stand_in<"sub", scaled_binary<"broadcast_sub">, at::cpu::sub>("sub.Tensor"),
    stand_in<"mul", binary<"broadcast_mul">, at::cpu::mul>("mul.Tensor"),
    stand_in<"div", binary<"broadcast_div">, at::cpu::div>("div.Tensor"),
    stand_in<"maximum", binary<"broadcast_maximum">, at::cpu::maximum>("maximum"),
    stand_in<"minimum", binary<"broadcast_minimum">, at::cpu::minimum>("minimum"),
};

}  // namespace
}  // namespace mxops::accelerate::broadcasts
