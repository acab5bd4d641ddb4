// Stand-ins for attention: for the whole of it where there is dropout, and else for torch's fused kernels.
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward_cpu_dispatch.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_cpu_dispatch.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/stack.h>

#include "accelerate/replay.h"
#include "accelerate/stand_in.h"
#include "ops/attention_launch.h"
#include "runtime/autograd.h"

namespace mxops::accelerate::attentions {
namespace {

namespace attention = ops::attention;
using attention::Inputs;
using Scale = std::optional<double>;

// Nothing for a call that our kernels do not take.
std::optional<Inputs> as_inputs(const Tensor& query, const Tensor& key, const Tensor& value,
                                const OptionalTensor& mask, bool causal, Scale scale) {
  for (const Tensor* x : {&query, &key, &value}) {
    if (!accept(objection_to_floats(*x, at::kCPU, kFuncGrad)) ||
        !require(x->dim() == query.dim() && (x->dim() == 3 || x->dim() == 4), "not three or four axes"))
      return std::nullopt;
  }
  const bool has_mask = mask && mask->defined();
  if (has_mask && (!accept(objection_to_tensor(*mask, at::kCPU, kFuncGrad)) || mask->dim() < 2 ||
                   mask->dim() > query.dim()))
    return std::nullopt;
  const auto with_four_axes = [](Tensor x) {
    const c10::impl::ExcludeDispatchKeyGuard unseen(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                    c10::python_ks);
    while (x.defined() && x.dim() < 4) x = x.unsqueeze(0);
    return x;
  };
  Inputs inputs{with_four_axes(query),
                with_four_axes(key),
                with_four_axes(value),
                with_four_axes(has_mask ? *mask : Tensor()),
                causal,
                scale.value_or(1 / std::sqrt(double(query.size(-1))))};
  return inputs.are_valid() ? std::optional(inputs) : std::nullopt;
}

// torch's formula multiplies by the transposed keys, and their gradient is laid out so.
Tensor with_transposed_gradient(const Tensor& key) {
  if (!needs_gradient(key) || !has_own_strides(key)) return key;
  const Tensor alias = key.detach();
  const auto rule = [](const Backward& b) {
    return Gradients{b.grad.mT().clone(at::MemoryFormat::Contiguous).mT()};
  };
  differentiate(alias, {"TransposedBackward", rule, {key}, {}, {}}, [&] { return tangent(key); });
  return alias;
}

Served with_dropout(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
                    double p, bool causal, Scale scale, bool grouped) {
  const auto inputs = require(0 < p && p < 1, "no dropout, and not a call for the fused kernel")
                          ? as_inputs(query, key, value, mask, causal, scale)
                          : std::nullopt;
  // Who has turned torch's fused kernel off wants the plain formula.
  if (!inputs || (causal && inputs->mask.defined()) ||
      (!grouped && key.size(-3) != query.size(-3) && (key.size(-3) > 1 || key.dim() == 3)) ||
      !require(draws_ours(named<"attention">(), next_state(query),
                          at::globalContext().userEnabledFlashSDP() && !query.key_set().has_any(kFuncGrad)),
               "under sdpa_kernel or a dispatch mode")) {
    return {};
  }
  const bool repeats_keys = grouped && key.size(-3) != query.size(-3);
  const Tensor result = AttentionOp::call(query, repeats_keys ? key : with_transposed_gradient(key), value,
                                          if_defined(mask.value_or(Tensor())), p, causal, scale, grouped);
  // Backward reads our result, but a program may change torch's in place.
  return result.requires_grad() ? result.clone() : result;
}

// For torch's fused kernels, which take one number of features, additive masks and no dropout.
std::optional<Inputs> as_fused_inputs(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const OptionalTensor& mask, double p, bool causal, Scale scale) {
  if (p != 0 || query.dim() != 4 || !require(query.scalar_type() != at::kDouble, "float64") ||
      !is_plain(query))
    return std::nullopt;
  if (mask && mask->defined() && (mask->scalar_type() == at::kBool || mask->dim() == 3)) return std::nullopt;
  const auto inputs = as_inputs(query, key, value, mask, causal, scale);
  return inputs && value.size(3) == query.size(3) ? inputs : std::nullopt;
}

ServedPair fused(const Tensor& query, const Tensor& key, const Tensor& value, double p, bool causal,
                 const OptionalTensor& mask, Scale scale) {
  const auto inputs = named<"attention">().enabled
                          ? as_fused_inputs(query, key, value, mask, p, causal, scale)
                          : std::nullopt;
  const bool wins = inputs && accept(policy::attention(kernel_dtype(query.scalar_type()), query.size(2)));
  const Tensor result = wins ? at::empty_like(query) : Tensor();
  if (!wins || result.stride(3) != 1) return {};
  const Tensor statistics = attention::launch_forward(*inputs, result);
  const int64_t heads = query.size(1), queries = query.size(2);
  const Tensor log_sums =
      new_result(at::kCPU, {query.size(0), heads, queries}, {queries * heads, 1, heads}, at::kFloat);
  const float* from = statistics.const_data_ptr<float>();
  float* to = log_sums.mutable_data_ptr<float>();
  for (int64_t head = 0; head < query.size(0) * heads; ++head) {
    float* first = to + head / heads * heads * queries + head % heads;
    for (int64_t q = 0; q < queries; ++q, from += 2) first[q * heads] = from[0] + std::log(from[1]);
  }
  return {{result, log_sums}};
}

std::optional<std::tuple<Tensor, Tensor, Tensor>> fused_backward(const Tensor& grad, const Tensor& query,
                                                                 const Tensor& key, const Tensor& value,
                                                                 const Tensor& result, const Tensor& log_sums,
                                                                 double p, bool causal,
                                                                 const OptionalTensor& mask, Scale scale) {
  const auto inputs = as_fused_inputs(query, key, value, mask, p, causal, scale);
  if (!inputs || !grad.defined() || !are_alike(query, grad) || !are_alike(query, result) ||
      log_sums.scalar_type() != at::kFloat || log_sums.sizes() != query.sizes().slice(0, 3)) {
    return {};
  }
  // A large peak, as in a row that is masked wholly with the lowest float, leaves no digits for the sum.
  // torch's kernel does not notice, so such a call is served on any processor.
  constexpr float kMostExactLogSum = 256;
  const bool has_lost_sums = log_sums.abs().gt(kMostExactLogSum).any().item<bool>();
  if (!has_lost_sums && !accept(policy::attention_backward(kernel_dtype(query.scalar_type())))) return {};
  const std::array gradients{attention::new_gradient(query), attention::new_gradient(key),
                             attention::new_gradient(value)};
  const Tensor statistics = has_lost_sums ? attention::launch_forward(*inputs, query.new_empty(query.sizes()))
                                          : at::stack({log_sums, log_sums.new_ones(log_sums.sizes())}, -1);
  attention::launch_backward(*inputs, grad, result, statistics, gradients, false);
  return {{gradients[0], gradients[1], gradients[2]}};
}

[[maybe_unused]] const StandIn kStandIns[] = {
    draws<"attention">(),
    stand_in<"attention", with_dropout, at::native::scaled_dot_product_attention,
             Key::CompositeImplicitAutograd>("scaled_dot_product_attention"),
    stand_in<"attention", fused, at::cpu::_scaled_dot_product_flash_attention_for_cpu>(
        "_scaled_dot_product_flash_attention_for_cpu"),
    stand_in<"attention backward", fused_backward,
             at::cpu::_scaled_dot_product_flash_attention_for_cpu_backward>(
        "_scaled_dot_product_flash_attention_for_cpu_backward"),
};

}  // namespace
}  // namespace mxops::accelerate::attentions
