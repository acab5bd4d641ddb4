// The pure function behind `attention`, and its derivatives. Like dropout, it takes a seed and saves no mask.
#include "ops/attention_fused.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/ones.h>

#include "core/dropout.h"
#include "kernel/attention.h"
#include "ops/attention_launch.h"
#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::attention::fused {
namespace {

using Pair = std::tuple<Tensor, Tensor>;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;
using Scale = std::optional<double>;
// Bit i of its last argument asks for the gradient of input i. The others come back empty.
using BackwardOp = Op<"_attention_backward", Four(const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                                                  const Tensor&, const Tensor&, const OptionalTensor&,
                                                  const OptionalTensor&, double, bool, Scale, int64_t)>;
using KeptOp = Op<"_attention_kept", Tensor(const Tensor&, c10::SymIntArrayRef, double)>;

uint64_t read_seed(const char* op, const OptionalTensor& seed) {
  MXOPS_CHECK(seed && seed->scalar_type() == at::kLong && seed->numel() == 1, op,
              "expected seed to be one int64");
  return seed->item<int64_t>();
}

Inputs checked(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
               const OptionalTensor& seed, double p, bool causal, Scale scale) {
  Inputs inputs{query, key, value, mask.value_or(Tensor()), causal, 1, p};
  MXOPS_CHECK(inputs.are_valid(), FusedOp::kName, "expected arguments as mxops.attention prepares them");
  inputs.scale = scale.value_or(1 / std::sqrt(double(query.size(3))));
  if (p > 0) inputs.seed = read_seed(FusedOp::kName, seed);
  return inputs;
}

Pair forward_kernel(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
                    const OptionalTensor& seed, double p, bool causal, Scale scale) {
  const Inputs inputs = checked(query, key, value, mask, seed, p, causal, scale);
  const Tensor result =
      new_result(at::kCPU, {query.size(0), query.size(1), query.size(2), value.size(3)}, query.scalar_type());
  return {result, launch_forward(inputs, result)};
}

Four backward_kernel(const Tensor& grad, const Tensor& result, const Tensor& statistics, const Tensor& query,
                     const Tensor& key, const Tensor& value, const OptionalTensor& mask,
                     const OptionalTensor& seed, double p, bool causal, Scale scale, int64_t wanted) {
  const Inputs inputs = checked(query, key, value, mask, seed, p, causal, scale);
  const auto is = [&](const Tensor& x, int64_t last, at::ScalarType type) {
    return x.scalar_type() == type &&
           x.sizes() == at::IntArrayRef{query.size(0), query.size(1), query.size(2), last};
  };
  const at::ScalarType type = query.scalar_type();
  MXOPS_CHECK(is(grad, value.size(3), type) && is(result, value.size(3), type) &&
                  is(statistics, 2, accumulator_type(type)) && (mask || !(wanted & 8)),
              BackwardOp::kName, "expected the arguments and results of the forward pass");
  const auto wanted_like = [&](int i, const Tensor& x) {
    if (!(wanted >> i & 1)) return Tensor();
    // Each as in torch, which with dropout differentiates its plain formula.
    return p > 0 ? new_result(at::kCPU, x.sizes(), type) : new_gradient(x);
  };
  const std::array gradients{wanted_like(0, query), wanted_like(1, key), wanted_like(2, value)};
  const Tensor of_mask = launch_backward(inputs, grad, result, statistics, gradients, wanted & 8);
  const auto or_empty = [&](const Tensor& x) { return x.defined() ? x : query.new_empty({0}); };
  return {or_empty(gradients[0]), or_empty(gradients[1]), or_empty(gradients[2]), or_empty(of_mask)};
}

Tensor kept_kernel(const Tensor& seed, c10::SymIntArrayRef sym_shape, double p) {
  const at::IntArrayRef shape = C10_AS_INTARRAYREF_SLOW(sym_shape);
  MXOPS_CHECK(shape.size() == 4 && 0 <= p && p <= 1, KeptOp::kName, "expected four sizes, and p in [0, 1]");
  const Tensor kept = new_result(at::kCPU, shape, at::kBool);
  if (kept.numel() == 0) return kept;
  cpu::launch(AttentionKept{shape[0] * shape[1], shape[2], shape[3], p, read_seed(KeptOp::kName, seed),
                            kept.mutable_data_ptr<bool>()});
  return kept;
}

// Reached only by a graph that was traced on the CPU and then moved.
template <class Result, class... Args>
Result refuse_device(Args...) {
  MXOPS_CHECK(false, AttentionOp::kName,
              "this graph was traced for the CPU; trace it again with all tensors on the new device");
}

template <class Result, class... Args>
constexpr auto refusal_for(Result (*)(Args...)) {
  return refuse_device<Result, Args...>;
}

// The whole matrix of weights, from torch's operators. Tangents and higher derivatives are made from it.
struct Unfused {
  Unfused(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, const OptionalTensor& seed,
          double p, bool causal, Scale given_scale)
      : type(accumulator_type(q.scalar_type())),
        group(q.sym_size(1) / k.sym_size(1)),
        scale(given_scale.value_or(1 / std::sqrt(double(q.sym_size(3).guard_int(__FILE__, __LINE__))))),
        query(q.to(type)),
        key(for_each_head(k)),
        value(for_each_head(v)) {
    Tensor scores = query.matmul(key.mT()).mul(scale);
    if (mask.defined())
      scores = mask.scalar_type() == at::kBool ? scores.masked_fill(mask.logical_not(), -INFINITY)
                                               : scores.add(mask);
    if (causal) {
      scores = scores.masked_fill(
          at::ones_symint(scores.sym_sizes().slice(2), q.options().dtype(at::kBool)).triu(1), -INFINITY);
    }
    const Tensor hidden = scores.isneginf().all(-1, true);
    weights = scores.masked_fill(hidden, 0).softmax(-1).masked_fill(hidden, 0);
    if (p > 0) factors = KeptOp::call(*seed, scores.sym_sizes(), p).to(type).mul(core::DropoutRate(p).factor);
  }

  Tensor for_each_head(const Tensor& x) const { return x.to(type).repeat_interleave_symint(group, 1); }
  Tensor for_key_heads(const Tensor& x) const {
    return x.reshape_symint({x.sym_size(0), -1, group, x.sym_size(2), x.sym_size(3)}).sum(2);
  }
  Tensor dropped(const Tensor& x) const { return factors.defined() ? x.mul(factors) : x; }
  // Softmax's Jacobian is its own transpose.
  Tensor through_softmax(const Tensor& x) const { return weights.mul(x.sub(weights.mul(x).sum(-1, true))); }

  const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  at::ScalarType type;
  c10::SymInt group;
  double scale;
  Tensor query, key, value, weights, factors;
};

Four backward_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& result,
                       const Tensor& statistics, const Tensor& query, const Tensor& key, const Tensor& value,
                       const OptionalTensor& optional_mask, const OptionalTensor& seed, double p, bool causal,
                       Scale scale, int64_t wanted) {
  const Tensor mask = optional_mask.value_or(Tensor());
  if (!is_differentiated(grad, query, key, value, mask)) {
    return BackwardOp::below_autograd(keys, grad, result, statistics, query, key, value, optional_mask, seed,
                                      p, causal, scale, wanted);
  }
  const Unfused whole(query, key, value, mask, seed, p, causal, scale);
  const Tensor wide = grad.to(whole.type),
               of_scores = whole.through_softmax(whole.dropped(wide.matmul(whole.value.mT())));
  const auto narrowed = [&](const Tensor& x) { return x.to(query.scalar_type()); };
  const auto empty = [&] { return query.new_empty({0}); };
  return {
      wanted & 1 ? narrowed(of_scores.matmul(whole.key).mul(whole.scale)) : empty(),
      wanted & 2 ? narrowed(whole.for_key_heads(of_scores.mT().matmul(whole.query)).mul(whole.scale))
                 : empty(),
      wanted & 4 ? narrowed(whole.for_key_heads(whole.dropped(whole.weights).mT().matmul(wide))) : empty(),
      wanted & 8 ? at::sum_to(of_scores, mask.sym_sizes()).to(mask.scalar_type()) : empty()};
}

Gradients rule(const Backward& b) {
  int64_t wanted = 0;
  for (int i = 0; i < 4; ++i) wanted |= b.wanted[i] << i;
  const auto& saved = b.saved;
  const auto [query, key, value, mask] = BackwardOp::call(
      b.grad, saved[0], saved[1], saved[2], saved[3], saved[4], if_defined(saved[5]), if_defined(saved[6]),
      b.constants[0].toDouble(), b.constants[1].toBool(), b.constants[2].toOptional<double>(), wanted);
  Gradients gradients{query, key, value, mask};
  for (int i = 0; i < 4; ++i) {
    if (!b.wanted[i]) gradients[i].reset();
  }
  return gradients;
}

Pair forward_autograd(c10::DispatchKeySet keys, const Tensor& query, const Tensor& key, const Tensor& value,
                      const OptionalTensor& optional_mask, const OptionalTensor& seed, double p, bool causal,
                      Scale scale) {
  const Pair pair = FusedOp::below_autograd(keys, query, key, value, optional_mask, seed, p, causal, scale);
  const Tensor &result = std::get<0>(pair), mask = optional_mask.value_or(Tensor());
  if (!is_differentiated(query, key, value, mask)) return pair;
  const auto tangent_of_result = [&] {
    const Unfused whole(primal(query), primal(key), primal(value), primal(mask), seed, p, causal, scale);
    Tensor of_scores, sum;
    if (has_tangent(query)) of_scores = tangent(query).to(whole.type).matmul(whole.key.mT());
    if (has_tangent(key))
      of_scores = add_defined(of_scores, whole.query.matmul(whole.for_each_head(tangent(key)).mT()));
    if (of_scores.defined()) of_scores = of_scores.mul(whole.scale);
    if (has_tangent(mask)) of_scores = add_defined(of_scores, tangent(mask).to(whole.type));
    if (of_scores.defined()) sum = whole.dropped(whole.through_softmax(of_scores)).matmul(whole.value);
    if (has_tangent(value))
      sum = add_defined(sum, whole.dropped(whole.weights).matmul(whole.for_each_head(tangent(value))));
    return sum.to(query.scalar_type());
  };
  differentiate(result,
                {"AttentionBackward",
                 rule,
                 {query, key, value, mask},
                 {result, std::get<1>(pair), query, key, value, mask, seed.value_or(Tensor())},
                 {p, causal, scale}},
                tangent_of_result);
  return pair;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  const std::string inputs =
      "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? seed, float p, bool causal, float? "
      "scale";
  m.def(("_attention(" + inputs + ") -> (Tensor result, Tensor statistics)").c_str(), kTags);
  register_kernels<forward_kernel, refusal_for(forward_kernel), forward_autograd, Devices::cpu>(
      m, FusedOp::kName);
  m.def(("_attention_backward(Tensor grad, Tensor result, Tensor statistics, " + inputs +
         ", int wanted) -> (Tensor, Tensor, Tensor, Tensor)")
            .c_str(),
        kTags);
  register_kernels<backward_kernel, refusal_for(backward_kernel), backward_autograd, Devices::cpu>(
      m, BackwardOp::kName);
  m.def("_attention_kept(Tensor seed, SymInt[] shape, float p) -> Tensor", kTags);
  register_devices<kept_kernel, refusal_for(kept_kernel), Devices::cpu>(m, KeptOp::kName);
}

}  // namespace mxops::ops::attention::fused
