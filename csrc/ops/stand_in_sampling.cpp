// Stand-ins for the operators that draw, and for those that rank what is drawn from.
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/multinomial_cpu_dispatch.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/sort_cpu_dispatch.h>
#include <ATen/ops/topk_cpu_dispatch.h>

#include "kernel/multinomial.h"
#include "kernel/sort.h"
#include "ops/recomputation.h"
#include "ops/stand_in.h"

namespace mxops::ops::accelerate::sampling {
namespace {

bool drops(const Tensor& x, double p, bool training) {
  if (!require(training && 0 < p && p < 1, "nothing to draw") || !holds_floats(x, device_for(x)))
    return false;
  if (x.is_cpu()) return require(draws_ours(named<"dropout">()), kTorchDraws);
  const bool is_wanted = is_wanted_on_cuda(x, false);
  return draws_ours_on_cuda(named<"dropout">(), x, is_wanted) || (is_wanted && require(false, kTorchDraws));
}

Tensor dropout(const Tensor& x, double p, bool training) {
  if (!drops(x, p, training)) return at::native::dropout(x, p, training);
  return replace<"dropout", DropoutOp>(x, p, true, at::IntArrayRef());
}

Tensor& dropout_in_place(Tensor& x, double p, bool training) {
  if (!drops(x, p, training)) return at::native::dropout_(x, p, training);
  return x.copy_(replace<"dropout", DropoutOp>(x, p, true, at::IntArrayRef()));
}

std::tuple<Tensor, Tensor> topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool sorted) {
  if (!has_rows(x, dim) || k < 0 || k > x.size(dim)) return at::cpu::topk(x, k, dim, largest, sorted);
  return replace<"topk", TopKOp>(x, k, dim, largest, sorted);
}

std::tuple<Tensor, Tensor> sort(const Tensor& x, std::optional<bool> stable, int64_t dim, bool descending) {
  constexpr int64_t kLongRow = 256;
  const bool is_long = stable.has_value() && has_rows(x, dim) &&
                       require(x.size(dim) >= kLongRow, "short rows") &&
                       require(x.is_contiguous(), "not contiguous");
  // Top-k of everything is a stable radix sort.
  if (is_long && *stable) return replace<"sort", TopKOp>(x, x.size(dim), dim, descending, true);
  if (!is_long || !require(x.stride(dim) == 1, "not the last axis") ||
      x.size(dim) > std::numeric_limits<int32_t>::max()) {
    return at::cpu::sort(x, stable, dim, descending);
  }
  count<"sort">();
  const Tensor values = new_result(at::kCPU, x.sizes(), x.scalar_type()),
               indices = new_result(at::kCPU, x.sizes(), at::kLong);
  cpu::launch(Sort{kernel_dtype(x.scalar_type()), x.numel() / x.size(dim), x.size(dim), descending,
                   x.const_data_ptr(), values.mutable_data_ptr(), indices.mutable_data_ptr<int64_t>()});
  return {values, indices};
}

// torch draws a number for every category. One for each sample is enough.
Tensor multinomial(const Tensor& weights, int64_t samples, bool replacement,
                   std::optional<at::Generator> generator) {
  constexpr int64_t kLeastCategories = 256, kMostCategories = 1 << 24;  // torch refuses more
  const auto torchs = [&] { return at::cpu::multinomial(weights, samples, replacement, generator); };
  if (!holds_floats(weights) || weights.dim() < 1 || weights.dim() > 2 ||
      !require(weights.size(-1) >= kLeastCategories, "few categories") ||
      weights.size(-1) > kMostCategories || samples < 1 ||
      !require(samples <= Multinomial::kMostSamples, "many samples") ||
      !require(draws_ours(named<"multinomial">()), kTorchDraws)) {
    return torchs();
  }
  at::DimVector shape(weights.sizes());
  shape.back() = samples;
  const Tensor uniform = at::rand(shape, generator, weights.options().dtype(at::kDouble));
  const Tensor drawn = new_result(at::kCPU, shape, at::kLong);
  int64_t* indices = drawn.mutable_data_ptr<int64_t>();
  cpu::launch(Multinomial{kernel_dtype(weights.scalar_type()), drawn.numel() / samples, weights.size(-1),
                          samples, replacement, weights.contiguous().const_data_ptr(),
                          uniform.const_data_ptr<double>(), indices});
  if (*std::min_element(indices, indices + drawn.numel()) < 0) return torchs();
  count<"multinomial">();
  return drawn;
}

const StandIn kStandIns[] = {
    drawing_stand_in<"dropout", dropout>("dropout", Key::CompositeImplicitAutograd),
    drawing_stand_in<"dropout", dropout_in_place>("dropout_", Key::CompositeImplicitAutograd),
    drawing_stand_in<"multinomial", multinomial>("multinomial"),
    stand_in<"topk", topk>("topk"),
    stand_in<"sort", sort>("sort.stable"),
};

}  // namespace
}  // namespace mxops::ops::accelerate::sampling
