#include "kernel/two_bit.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "core/two_bit.h"
#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::two_bit {
namespace {

// Decoded values are float32, so the threshold has to be one.
void check_threshold(const char* op, double threshold) {
  MXOPS_CHECK(
      threshold >= std::numeric_limits<float>::min() && threshold <= std::numeric_limits<float>::max(), op,
      "expected a positive threshold within float32's range, got ", threshold);
}

bool overlaps_itself(const Tensor& x) {
  if (x.is_non_overlapping_and_dense()) return false;
  int64_t span = 1;
  bool axes_nest = true;
  for (const int64_t d : memory_order(x)) {
    axes_nest &= x.size(d) == 1 || x.stride(d) >= span;
    span += (x.size(d) - 1) * x.stride(d);
  }
  if (axes_nest || span < x.numel()) return !axes_nest;
  // Axes that interleave may still miss each other.
  const Tensor is_used = at::zeros({span}, at::kBool);
  is_used.as_strided(x.sizes(), x.strides()).fill_(true);
  return is_used.count_nonzero().item<int64_t>() < x.numel();
}

void check_quantize(const Tensor& grad, const Tensor& residual, double threshold) {
  const char* op = QuantizeOp::kName;
  check_float(op, "grad", grad);
  check_float(op, "residual", residual);
  check_same_dtype(op, "grad and residual", grad, residual);
  check_same_device(op, "grad and residual", grad, residual);
  MXOPS_CHECK(grad.sizes() == residual.sizes(), op, "expected residual to have grad's shape ", grad.sizes(),
              ", got ", residual.sizes());
  check_threshold(op, threshold);
  if (grad.numel() == 0) return;
  const auto overlap = at::get_overlap_status(grad, residual);
  MXOPS_CHECK(
      !overlaps_itself(residual) && overlap != at::MemOverlapStatus::Full &&
          overlap != at::MemOverlapStatus::Partial,
      op,
      "expected each element of residual to have memory of its own, got one that overlaps itself or grad");
}

void check_dequantize(const Tensor& packed, int64_t numel, double threshold) {
  const char* op = DequantizeOp::kName;
  check_strided(op, "packed", packed);
  MXOPS_CHECK(packed.scalar_type() == at::kByte, op, "expected packed to be uint8, got ", dtype_name(packed));
  MXOPS_CHECK(numel >= 0 && numel < (int64_t{1} << 62), op, "expected numel to be a number of elements, got ",
              numel);
  MXOPS_CHECK(packed.numel() == core::two_bit_bytes(numel), op, "expected ", core::two_bit_bytes(numel),
              " packed bytes for ", numel, " values, got ", packed.numel());
  check_threshold(op, threshold);
}

Tensor quantize_kernel(const Tensor& grad, const Tensor& residual, double threshold) {
  check_quantize(grad, residual, threshold);
  const SerialAfterFork serial;
  Tensor packed = new_result(grad.device(), {core::two_bit_bytes(grad.numel())}, at::kByte);
  const Tensor owed = residual.contiguous();
  launch(grad, Quantize2Bit{kernel_dtype(grad.scalar_type()), grad.numel(), threshold,
                            grad.contiguous().const_data_ptr(), owed.mutable_data_ptr(),
                            packed.mutable_data_ptr<uint8_t>()});
  if (!owed.is_same(residual)) residual.copy_(owed);
  return packed;
}

Tensor dequantize_kernel(const Tensor& packed, c10::SymInt sym_numel, double threshold) {
  const int64_t numel = sym_numel.expect_int();
  check_dequantize(packed, numel, threshold);
  const SerialAfterFork serial;
  Tensor values = new_result(packed.device(), {numel}, at::kFloat);
  launch(packed, Dequantize2Bit{numel, float(threshold), packed.contiguous().const_data_ptr<uint8_t>(),
                                values.mutable_data_ptr<float>()});
  return values;
}

Tensor dequantize_composite(const Tensor& packed, c10::SymInt numel, double threshold) {
  check_dequantize(packed, numel.expect_int(), threshold);
  return DequantizeOp::formula(packed, std::move(numel), threshold);
}

Tensor quantize_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& residual,
                         double threshold) {
  MXOPS_CHECK(!is_differentiated(residual), QuantizeOp::kName,
              "expected a residual that does not require grad, since it is changed in place");
  const at::AutoDispatchBelowAutograd guard;
  return QuantizeOp::handle().redispatch(keys & c10::after_autograd_keyset, grad, residual, threshold);
}

// torch's own handling of such views cannot return a new tensor from an operator that also changes one.
Tensor quantize_negated(const Tensor& grad, const Tensor& residual, double threshold) {
  MXOPS_CHECK(
      !residual.is_neg(), QuantizeOp::kName,
      "expected a residual that can be changed in place, got a negative view; use residual.resolve_neg()");
  return QuantizeOp::call(grad.resolve_neg(), residual, threshold);
}

// Tells autograd that the residual changes, in case a graph has saved it.
Tensor quantize_in_place(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& residual,
                         double threshold) {
  if (residual.defined()) residual.unsafeGetTensorImpl()->bump_version();
  return QuantizeOp::below_autograd(keys, grad, residual, threshold);
}

Tensor dequantize_autograd(c10::DispatchKeySet keys, const Tensor& packed, c10::SymInt numel,
                           double threshold) {
  return DequantizeOp::below_autograd(keys, packed, std::move(numel), threshold);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("quantize_2bit(Tensor grad, Tensor(a!) residual, float threshold) -> Tensor", kTags);
  register_kernels<quantize_kernel, QuantizeOp::checked_formula<check_quantize>, quantize_autograd>(
      m, QuantizeOp::kName);
  m.impl(QuantizeOp::kName, torch::dispatch(c10::DispatchKey::ADInplaceOrView, TORCH_FN(quantize_in_place)));
  m.impl(QuantizeOp::kName, torch::dispatch(c10::DispatchKey::Negative, TORCH_FN(quantize_negated)));
  m.impl(QuantizeOp::kName,
         torch::dispatch(c10::DispatchKey::Conjugate, torch::CppFunction::makeFallthrough()));
  m.def("dequantize_2bit(Tensor packed, SymInt numel, float threshold) -> Tensor", kTags);
  register_kernels<dequantize_kernel, dequantize_composite, dequantize_autograd>(m, DequantizeOp::kName);
}

}  // namespace mxops::ops::two_bit
