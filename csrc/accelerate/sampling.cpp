// Stand-ins for the operators that draw, and for those that rank what is drawn from.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/multinomial_cpu_dispatch.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/sort_cpu_dispatch.h>
#include <ATen/ops/topk_cpu_dispatch.h>

#include "accelerate/replay.h"
#include "accelerate/stand_in.h"
#include "kernel/sort.h"

namespace mxops::accelerate::sampling {
namespace {

// torch.func has a dropout of its own.
template <bool IsUnderFunc>
Served dropout(const Tensor& x, double p, bool training) {
  if (!require(training && 0 < p && p < 1, "nothing to draw") ||
      !accept(objection_to_floats(x, device_for(x), kFuncGrad)))
    return {};
  const bool is_wanted = !IsUnderFunc && is_wanted_on(x);
  if (!require(draws_ours(named<"dropout">(), next_state(x), is_wanted), kTorchDraws)) return {};
  return DropoutOp::call(x, p, true, at::IntArrayRef());
}

template <bool IsUnderFunc>
Served dropout_in_place(Tensor& x, double p, bool training) {
  const Served y = sampling::dropout<IsUnderFunc>(x, p, training);
  return y ? x.copy_(*y) : y;
}

ServedPair topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool sorted) {
  if (!has_rows(x, dim) || k < 0 || k > x.size(dim)) return {};
  return TopKOp::call(x, k, dim, largest, sorted);
}

ServedPair sort(const Tensor& x, std::optional<bool> stable, int64_t dim, bool descending) {
  if (!stable.has_value() || !has_rows(x, dim) || !accept(policy::sort(x.size(dim))) ||
      !require(x.is_contiguous(), "not contiguous")) {
    return {};
  }
  const auto like_x = [&](const std::tuple<Tensor, Tensor>& sorted) {
    return ServedPair(
        {with_strides(std::get<0>(sorted), x.strides()), with_strides(std::get<1>(sorted), x.strides())});
  };
  // Top-k of everything is a stable radix sort.
  if (*stable) return like_x(TopKOp::call(x, x.size(dim), dim, descending, true));
  dim = at::maybe_wrap_dim(dim, x.dim());
  if (!require(split_at(x.sizes(), dim).inner == 1, "not the last axis") || x.size(dim) > Sort::kLongest)
    return {};
  if (dim + 1 == x.dim()) return like_x(SortOp::call(x, descending));
  const auto [values, indices] = SortOp::call(x.flatten(dim), descending);
  return like_x({at::_unsafe_view(values, x.sizes()), at::_unsafe_view(indices, x.sizes())});
}

// torch draws a number for every category. One for each sample is enough.
Served multinomial(const Tensor& weights, int64_t samples, bool replacement,
                   std::optional<at::Generator> generator) {
  constexpr int64_t kMostCategories = 1 << 24;  // torch refuses more
  if (!accept(objection_to_floats(weights)) || weights.dim() < 1 || weights.dim() > 2 ||
      weights.size(-1) > kMostCategories || samples < 1 ||
      !accept(policy::multinomial(weights.size(-1), samples)) ||
      (generator && generator->defined() && !generator->device().is_cpu()) ||
      !require(draws_ours(named<"multinomial">(), next_state(weights, generator)), kTorchDraws)) {
    return {};
  }
  at::DimVector shape(weights.sizes());
  shape.back() = samples;
  const Tensor drawn = MultinomialOp::call(
      weights, at::rand(shape, generator, weights.options().dtype(at::kDouble)), replacement);
  const int64_t* indices = drawn.const_data_ptr<int64_t>();
  return *std::min_element(indices, indices + drawn.numel()) < 0 ? Served() : drawn;
}

[[maybe_unused]] const StandIn kStandIns[] = {
    draws<"dropout">(),
    stand_in<"dropout", dropout<false>, at::native::dropout, Key::CompositeImplicitAutograd>("dropout"),
    stand_in<"dropout", dropout_in_place<false>, at::native::dropout_, Key::CompositeImplicitAutograd>(
        "dropout_"),
    stand_in<"dropout", dropout<true>, at::native::dropout, Key::FuncTorchDynamicLayerFrontMode>("dropout"),
    stand_in<"dropout", dropout_in_place<true>, at::native::dropout_, Key::FuncTorchDynamicLayerFrontMode>(
        "dropout_"),
    draws<"multinomial">(),
    stand_in<"multinomial", multinomial, at::cpu::multinomial>("multinomial"),
    stand_in<"topk", topk, at::cpu::topk>("topk"),
    stand_in<"sort", sort, at::cpu::sort>("sort.stable"),
};

}  // namespace
}  // namespace mxops::accelerate::sampling
