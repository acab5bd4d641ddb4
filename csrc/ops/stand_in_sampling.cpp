// Stand-ins for the operators that draw, and for those that rank what is drawn from.
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/multinomial_cpu_dispatch.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/sort_cpu_dispatch.h>
#include <ATen/ops/topk_cpu_dispatch.h>

#include "kernel/multinomial.h"
#include "kernel/sort.h"
#include "ops/replay.h"
#include "ops/stand_in.h"

namespace mxops::ops::accelerate::sampling {
namespace {

// torch.func has a dropout of its own.
template <bool IsUnderFunc>
Served dropout(const Tensor& x, double p, bool training) {
  if (!require(training && 0 < p && p < 1, "nothing to draw") || !holds_floats(x, device_for(x), kFuncGrad))
    return {};
  const bool is_wanted = !IsUnderFunc && (x.is_cpu() || is_wanted_on_cuda(x, false));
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
  constexpr int64_t kLongRow = 256;
  if (!stable.has_value() || !has_rows(x, dim) || !require(x.size(dim) >= kLongRow, "short rows") ||
      !require(x.is_contiguous(), "not contiguous")) {
    return {};
  }
  Tensor values, indices;
  if (*stable) {  // top-k of everything is a stable radix sort
    std::tie(values, indices) = TopKOp::call(x, x.size(dim), dim, descending, true);
  } else {
    if (!require(x.stride(dim) == 1, "not the last axis") ||
        x.size(dim) > std::numeric_limits<int32_t>::max())
      return {};
    values = new_result(at::kCPU, x.sizes(), x.scalar_type());
    indices = new_result(at::kCPU, x.sizes(), at::kLong);
    cpu::launch(Sort{kernel_dtype(x.scalar_type()), x.numel() / x.size(dim), x.size(dim), descending,
                     x.const_data_ptr(), values.mutable_data_ptr(), indices.mutable_data_ptr<int64_t>()});
  }
  return {{with_strides(values, x.strides()), with_strides(indices, x.strides())}};
}

// torch draws a number for every category. One for each sample is enough.
Served multinomial(const Tensor& weights, int64_t samples, bool replacement,
                   std::optional<at::Generator> generator) {
  constexpr int64_t kLeastCategories = 256, kMostCategories = 1 << 24;  // torch refuses more
  if (!holds_floats(weights) || weights.dim() < 1 || weights.dim() > 2 ||
      !require(weights.size(-1) >= kLeastCategories, "few categories") ||
      weights.size(-1) > kMostCategories || samples < 1 ||
      !require(samples <= Multinomial::kMostSamples, "many samples") ||
      (generator && generator->defined() && !generator->device().is_cpu()) ||
      !require(draws_ours(named<"multinomial">(), next_state(weights, generator)), kTorchDraws)) {
    return {};
  }
  at::DimVector shape(weights.sizes());
  shape.back() = samples;
  const Tensor uniform = at::rand(shape, generator, weights.options().dtype(at::kDouble));
  const Tensor drawn = new_result(at::kCPU, shape, at::kLong);
  int64_t* indices = drawn.mutable_data_ptr<int64_t>();
  cpu::launch(Multinomial{kernel_dtype(weights.scalar_type()), drawn.numel() / samples, weights.size(-1),
                          samples, replacement, weights.contiguous().const_data_ptr(),
                          uniform.const_data_ptr<double>(), indices});
  return *std::min_element(indices, indices + drawn.numel()) < 0 ? Served() : drawn;
}

const StandIn kStandIns[] = {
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
}  // namespace mxops::ops::accelerate::sampling
