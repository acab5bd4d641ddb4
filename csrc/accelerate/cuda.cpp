// Stand-ins for torch's dense CUDA kernels. Dropout and the sparse products share theirs with the CPU.
#ifdef MXOPS_CUDA
#include <ATen/core/Tensor.h>
#include <ATen/ops/_log_softmax_backward_data_cuda_dispatch.h>
#include <ATen/ops/_log_softmax_cuda_dispatch.h>
#include <ATen/ops/_softmax_backward_data_cuda_dispatch.h>
#include <ATen/ops/_softmax_cuda_dispatch.h>
#include <ATen/ops/topk_cuda_dispatch.h>

#include "accelerate/stand_in.h"

namespace mxops::accelerate::on_cuda {
namespace {

bool serves_rows(const Tensor& x, int64_t dim) { return has_rows(x, dim, at::kCUDA) && is_wanted_on(x); }

template <Name OurName>
Served softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (!require(!to_float, "widens to float32") || !serves_rows(x, dim)) return {};
  return SoftmaxOp<OurName>::call(x, dim, 1.0, std::nullopt);
}

template <bool Log>
Served softmax_backward(const Tensor& grad, const Tensor& y, int64_t dim, at::ScalarType type) {
  if (!require(type == y.scalar_type(), "widens to float32") || !serves_rows(y, dim) || !are_alike(y, grad))
    return {};
  return SoftmaxBackwardOp::call(grad, y, dim, 1.0, std::nullopt, Log);
}

ServedPair topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool sorted) {
  if (!serves_rows(x, dim) || k < 0 || k > x.size(dim)) return {};
  return TopKOp::call(x, k, dim, largest, sorted);
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"softmax", softmax<"fast_softmax">, at::cuda::_softmax, Key::CUDA>("_softmax"),
    stand_in<"log_softmax", softmax<"fast_log_softmax">, at::cuda::_log_softmax, Key::CUDA>("_log_softmax"),
    stand_in<"softmax backward", softmax_backward<false>, at::cuda::_softmax_backward_data, Key::CUDA>(
        "_softmax_backward_data"),
    stand_in<"log_softmax backward", softmax_backward<true>, at::cuda::_log_softmax_backward_data, Key::CUDA>(
        "_log_softmax_backward_data"),
    stand_in<"topk", topk, at::cuda::topk, Key::CUDA>("topk"),
};

}  // namespace
}  // namespace mxops::accelerate::on_cuda
#endif
