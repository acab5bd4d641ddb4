#include "ops/attention_launch.h"

#include <ATen/ExpandUtils.h>

#include "ops/common.h"

namespace mxops::ops::attention {
namespace {

int64_t stride_of(const Tensor& x, int64_t dim) { return x.size(dim) == 1 ? 0 : x.stride(dim); }

Inputs readable(Inputs inputs) {
  for (Tensor* x : {&inputs.query, &inputs.key, &inputs.value}) *x = with_contiguous_features(*x);
  return inputs;
}

AttentionMask mask_of(const Inputs& inputs) {
  using Kind = AttentionMask::Kind;
  if (!inputs.mask.defined()) return {};
  const at::ScalarType type = inputs.mask.scalar_type();
  const Kind kind = type == at::kBool                    ? Kind::boolean
                    : type == inputs.query.scalar_type() ? Kind::like_query
                                                         : Kind::accumulator;
  return {kind, heads_of(inputs.mask), stride_of(inputs.mask, 3)};
}

Attention arguments(const Inputs& inputs, const Tensor& result, const Tensor& statistics) {
  const Tensor &query = inputs.query, &key = inputs.key;
  return {kernel_dtype(query.scalar_type()),
          query.size(0),
          query.size(1),
          key.size(1),
          query.size(2),
          key.size(2),
          query.size(3),
          inputs.value.size(3),
          heads_of(query),
          heads_of(key),
          heads_of(inputs.value),
          heads_of(result),
          mask_of(inputs),
          inputs.causal,
          inputs.scale,
          inputs.dropout_p,
          inputs.seed,
          const_cast<void*>(statistics.const_data_ptr())};
}

}  // namespace

Heads heads_of(const Tensor& x) {
  if (!x.defined()) return {};
  return {const_cast<void*>(x.const_data_ptr()), stride_of(x, 0), stride_of(x, 1), stride_of(x, 2)};
}

Tensor with_contiguous_features(const Tensor& x) { return x.stride(3) == 1 ? x : x.contiguous(); }

bool Inputs::are_valid() const {
  const at::ScalarType type = query.scalar_type();
  for (const Tensor* x : {&query, &key, &value}) {
    if (x->dim() != 4 || x->numel() == 0 || x->scalar_type() != type || x->size(0) != query.size(0))
      return false;
  }
  if (!is_kernel_float(type) || !(0 <= dropout_p && dropout_p <= 1) || key.size(3) != query.size(3) ||
      key.sizes().slice(0, 3) != value.sizes().slice(0, 3) || query.size(1) % key.size(1)) {
    return false;
  }
  if (!mask.defined()) return true;
  const at::ScalarType mask_type = mask.scalar_type();
  return (mask_type == at::kBool || mask_type == type || mask_type == accumulator_type(type)) &&
         mask.dim() == 4 &&
         at::is_expandable_to(mask.sizes(), {query.size(0), query.size(1), query.size(2), key.size(2)});
}

Tensor launch_forward(const Inputs& inputs, const Tensor& result) {
  const SerialAfterFork serial;
  const Tensor statistics = new_result(at::kCPU, {result.size(0), result.size(1), result.size(2), 2},
                                       accumulator_type(result.scalar_type()));
  cpu::launch(arguments(readable(inputs), result, statistics));
  return statistics;
}

Tensor launch_backward(const Inputs& inputs, const Tensor& grad, const Tensor& result,
                       const Tensor& statistics, const std::array<Tensor, 3>& gradients, bool wants_mask) {
  const SerialAfterFork serial;
  const Tensor& mask = inputs.mask;
  Tensor grad_mask;
  // Softmax ignores a number that is added to a whole row.
  if (wants_mask && mask.size(3) > 1) {
    grad_mask = statistics.new_zeros({result.size(0), result.size(1), mask.size(2), mask.size(3)});
  }
  cpu::launch(AttentionBackward{
      arguments(readable(inputs), with_contiguous_features(result), statistics.contiguous()),
      heads_of(with_contiguous_features(grad)), heads_of(gradients[0]), heads_of(gradients[1]),
      heads_of(gradients[2]), heads_of(grad_mask)});
  if (!wants_mask) return {};
  return grad_mask.defined() ? at::sum_to(grad_mask, mask.sizes()).to(mask.scalar_type())
                             : mask.new_zeros(mask.sizes());
}

Tensor new_gradient(const Tensor& x) {
  const int64_t features = x.size(3), position = x.size(1) * features;
  return new_result(at::kCPU, x.sizes(), {x.size(2) * position, features, position, 1}, x.scalar_type());
}

}  // namespace mxops::ops::attention
