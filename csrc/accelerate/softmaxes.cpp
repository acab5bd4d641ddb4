// Stand-ins for softmax and log-softmax.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_log_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_log_softmax_cpu_dispatch.h>
#include <ATen/ops/_safe_softmax_native.h>
#include <ATen/ops/_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_softmax_cpu_dispatch.h>

#include "accelerate/stand_in.h"

namespace mxops::accelerate::softmaxes {
namespace {

template <Name Ours = "fast_softmax">
Served softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (to_float || !has_rows(x, dim)) return {};
  return SoftmaxOp<Ours>::call(x, dim, 1.0, std::nullopt);
}

// The fused inference path of MultiheadAttention calls this one, in place.
Served softmax_out(const Tensor& x, int64_t dim, bool to_float, Tensor& out) {
  const Served y = is_plain(x) && are_alike(x, out) ? softmax(x, dim, to_float) : Served();
  return y ? out.copy_(*y) : y;
}

// Attention's softmax, which gives zeros for a row of only -inf.
Served safe_softmax(const Tensor& x, int64_t dim, std::optional<at::ScalarType> dtype) {
  const Served y = softmax(x, dim, dtype.value_or(x.scalar_type()) != x.scalar_type());
  // Such a row is NaN throughout, so one element of each tells whether to look for any.
  if (y && y->select(dim, 0).sum().isnan().item<bool>()) y->masked_fill_(x.amax(dim, true).isneginf(), 0);
  return y;
}

template <bool Log>
Served softmax_backward(const Tensor& grad, const Tensor& y, int64_t dim, at::ScalarType type) {
  if (!has_rows(y, dim) || !are_alike(y, grad) || type != y.scalar_type()) return {};
  return SoftmaxBackwardOp::call(grad, y, dim, 1.0, std::nullopt, Log);
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"softmax", softmax<>, at::cpu::_softmax>("_softmax"),
    stand_in<"softmax", softmax_out, at::cpu::_softmax_outf>("_softmax.out"),
    stand_in<"softmax", safe_softmax, at::native::_safe_softmax, Key::CompositeExplicitAutograd>(
        "_safe_softmax"),
    stand_in<"log_softmax", softmax<"fast_log_softmax">, at::cpu::_log_softmax>("_log_softmax"),
    stand_in<"softmax backward", softmax_backward<false>, at::cpu::_softmax_backward_data>(
        "_softmax_backward_data"),
    stand_in<"log_softmax backward", softmax_backward<true>, at::cpu::_log_softmax_backward_data>(
        "_log_softmax_backward_data"),
};

}  // namespace
}  // namespace mxops::accelerate::softmaxes
