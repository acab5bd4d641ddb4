#include "runtime/strides.h"

#include <ATen/TensorIterator.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/util/strides.h>

#include "runtime/allocation.h"

namespace mxops {

bool has_row_major_strides(const at::Tensor& x) {
  const auto sizes = x.sizes(), strides = x.strides();
  int64_t expected = 1;
  for (int64_t d = x.dim() - 1; d >= 0; expected *= sizes[d--]) {
    if (strides[d] != expected) return false;
  }
  return true;
}

bool has_own_strides(const at::Tensor& x) { return x.is_cpu() && !at::isTensorSubclassLike(x); }

at::DimVector elementwise_strides(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() == b.sizes() && a.is_contiguous() && b.is_contiguous())
    return c10::contiguous_strides(a.sizes());
  // torch's own iterator chooses. Its result is never touched, so it costs no pages.
  const at::Tensor unset;
  return at::DimVector(at::TensorIterator::borrowing_binary_op(unset, a, b).output().strides());
}

at::Tensor new_elementwise_result(const at::Tensor& a, const at::Tensor& b, at::IntArrayRef shape) {
  if (has_row_major_strides(a) && has_row_major_strides(b))
    return new_result(a.device(), shape, a.scalar_type());
  return new_result(a.device(), shape, elementwise_strides(a, b), a.scalar_type());
}

bool has_same_order(const at::Tensor& x, at::IntArrayRef strides) {
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (x.sizes()[d] > 1 && x.strides()[d] != strides[d]) return false;
  }
  return true;
}

at::Tensor with_strides(const at::Tensor& result, at::IntArrayRef strides) {
  if (result.strides() == strides) return result;
  const at::DimVector shape(result.sizes());
  if (!has_same_order(result, strides))
    return new_result(result.device(), shape, strides, result.scalar_type()).copy_(result);
  result.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides);
  return result;
}

}  // namespace mxops
