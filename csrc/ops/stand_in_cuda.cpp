// Stand-ins for torch's dense CUDA kernels. Dropout and the sparse products share theirs with the CPU.
#ifdef MXOPS_CUDA
#include <ATen/ops/_log_softmax_backward_data_cuda_dispatch.h>
#include <ATen/ops/_log_softmax_cuda_dispatch.h>
#include <ATen/ops/_softmax_backward_data_cuda_dispatch.h>
#include <ATen/ops/_softmax_cuda_dispatch.h>
#include <ATen/ops/topk_cuda_dispatch.h>

#include "ops/stand_in.h"

namespace mxops::ops::accelerate::on_cuda {
namespace {

bool serves_rows(const Tensor& x, int64_t dim) {
  return has_rows(x, dim, at::kCUDA) && is_wanted_on_cuda(x, false);
}

template <Name TorchName, auto Torch, Name OurName>
Tensor softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (!require(!to_float, "widens to float32") || !serves_rows(x, dim)) return Torch(x, dim, to_float);
  return replace<TorchName, SoftmaxOp<OurName>>(x, dim, 1.0, std::nullopt);
}

template <Name TorchName, auto Torch, bool Log>
Tensor softmax_backward(const Tensor& grad, const Tensor& y, int64_t dim, at::ScalarType type) {
  if (!require(type == y.scalar_type(), "widens to float32") || !serves_rows(y, dim) || !are_alike(y, grad))
    return Torch(grad, y, dim, type);
  return replace<TorchName, SoftmaxBackwardOp>(grad, y, dim, 1.0, std::nullopt, Log);
}

std::tuple<Tensor, Tensor> topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool sorted) {
  if (!serves_rows(x, dim) || k < 0 || k > x.size(dim)) return at::cuda::topk(x, k, dim, largest, sorted);
  return replace<"topk", TopKOp>(x, k, dim, largest, sorted);
}

const StandIn kStandIns[] = {
    stand_in<"softmax", softmax<"softmax", at::cuda::_softmax, "fast_softmax">>("_softmax", Key::CUDA),
    stand_in<"log_softmax", softmax<"log_softmax", at::cuda::_log_softmax, "fast_log_softmax">>(
        "_log_softmax", Key::CUDA),
    stand_in<"softmax backward",
             softmax_backward<"softmax backward", at::cuda::_softmax_backward_data, false>>(
        "_softmax_backward_data", Key::CUDA),
    stand_in<"log_softmax backward",
             softmax_backward<"log_softmax backward", at::cuda::_log_softmax_backward_data, true>>(
        "_log_softmax_backward_data", Key::CUDA),
    stand_in<"topk", topk>("topk", Key::CUDA),
};

}  // namespace
}  // namespace mxops::ops::accelerate::on_cuda
#endif
