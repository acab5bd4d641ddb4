// Stand-ins for what a loop of generation does over the whole vocabulary at each step.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/argmax_cpu_dispatch.h>
#include <ATen/ops/isin_cpu_dispatch.h>

#include "accelerate/stand_in.h"

namespace mxops::accelerate::vocabulary {
namespace {

// Top-k puts NaN first and keeps the first of equals, as argmax does.
Served argmax(const Tensor& x, std::optional<int64_t> dim, bool keeps_dim) {
  if (!has_rows(x, dim.value_or(-1)) || !require(x.is_contiguous(), "not contiguous") ||
      !require(dim ? at::maybe_wrap_dim(*dim, x.dim()) == x.dim() - 1 : x.dim() == 1, "not the last axis") ||
      !accept(policy::sort(x.size(-1)))) {
    return {};
  }
  at::DimVector shape(x.sizes().slice(0, x.dim() - 1));
  if (keeps_dim) shape.push_back(1);
  const Tensor first = std::get<1>(TopKOp::call(x, 1, -1, true, true));
  return new_result(at::kCPU, shape, at::kLong).copy_(at::_unsafe_view(first, shape));
}

// torch sorts all the elements, or makes a pass for each tested one. A table needs neither.
Served isin(const Tensor& elements, const Tensor& tested, bool assumes_unique, bool inverts) {
  for (const Tensor* x : {&elements, &tested}) {
    if (!accept(objection_to_tensor(*x)) ||
        !require(x->scalar_type() == at::kLong && !x->is_neg(), "not int64") ||
        !require(x->is_contiguous(), "not contiguous")) {
      return {};
    }
  }
  const std::span wanted(tested.const_data_ptr<int64_t>(), tested.numel());
  const int64_t least = std::ranges::min(wanted), most = std::ranges::max(wanted);
  const uint64_t last = uint64_t(most) - uint64_t(least);
  if (!require(!assumes_unique && last < uint64_t(16 * elements.numel()), "few elements, or far apart"))
    return {};
  std::vector<uint8_t> table(last + 2, inverts);
  for (const int64_t each : wanted) table[each - least] = !inverts;
  const Tensor result = new_result(at::kCPU, elements.sizes(), at::kBool);
  std::ranges::transform(std::span(elements.const_data_ptr<int64_t>(), elements.numel()),
                         result.mutable_data_ptr<bool>(),
                         [answers = table.data(), least, last](uint64_t each) {
                           return answers[std::min(each - uint64_t(least), last + 1)];
                         });
  return result;
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"argmax", argmax, at::cpu::argmax>("argmax"),
    stand_in<"isin", isin, at::cpu::isin>("isin.Tensor_Tensor"),
};

}  // namespace
}  // namespace mxops::accelerate::vocabulary
