// Stand-ins for softmax and log-softmax.
#include <ATen/ops/_log_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_log_softmax_cpu_dispatch.h>
#include <ATen/ops/_safe_softmax_native.h>
#include <ATen/ops/_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_softmax_cpu_dispatch.h>

#include "ops/stand_in.h"

namespace mxops::ops::accelerate::softmaxes {
namespace {

Tensor softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (to_float || !has_rows(x, dim)) return at::cpu::_softmax(x, dim, to_float);
  return replace<"softmax", SoftmaxOp<"fast_softmax">>(x, dim, 1.0, std::nullopt);
}

// The fused inference path of MultiheadAttention calls this one, in place.
Tensor& softmax_out(const Tensor& x, int64_t dim, bool to_float, Tensor& out) {
  if (to_float || !has_rows(x, dim) || !are_alike(x, out))
    return at::cpu::_softmax_out(out, x, dim, to_float);
  return out.copy_(softmax(x, dim, false));
}

// Attention's softmax, which gives zeros for a row of only -inf.
Tensor safe_softmax(const Tensor& x, int64_t dim, std::optional<at::ScalarType> dtype) {
  if (!has_rows(x, dim) || dtype.value_or(x.scalar_type()) != x.scalar_type())
    return at::native::_safe_softmax(x, dim, dtype);
  Tensor y = softmax(x, dim, false);
  // Such a row is NaN throughout, so one element of each tells whether to look for any.
  if (y.select(dim, 0).sum().isnan().item<bool>()) y.masked_fill_(x.amax(dim, true).isneginf(), 0);
  return y;
}

Tensor log_softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (to_float || !has_rows(x, dim)) return at::cpu::_log_softmax(x, dim, to_float);
  return replace<"log_softmax", SoftmaxOp<"fast_log_softmax">>(x, dim, 1.0, std::nullopt);
}

template <Name TorchName, auto Torch, bool Log>
Tensor softmax_backward(const Tensor& grad, const Tensor& y, int64_t dim, at::ScalarType type) {
  if (!has_rows(y, dim) || !are_alike(y, grad) || type != y.scalar_type()) return Torch(grad, y, dim, type);
  return replace<TorchName, SoftmaxBackwardOp>(grad, y, dim, 1.0, std::nullopt, Log);
}

const StandIn kStandIns[] = {
    stand_in<"softmax", softmax>("_softmax"),
    stand_in<"softmax", softmax_out>("_softmax.out"),
    stand_in<"softmax", safe_softmax>("_safe_softmax", Key::CompositeExplicitAutograd),
    stand_in<"log_softmax", log_softmax>("_log_softmax"),
    stand_in<"softmax backward",
             softmax_backward<"softmax backward", at::cpu::_softmax_backward_data, false>>(
        "_softmax_backward_data"),
    stand_in<"log_softmax backward",
             softmax_backward<"log_softmax backward", at::cpu::_log_softmax_backward_data, true>>(
        "_log_softmax_backward_data"),
};

}  // namespace
}  // namespace mxops::ops::accelerate::softmaxes
