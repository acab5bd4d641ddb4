// The commonest views, made without the dispatcher. They are half of a transformer's steps, and once weights
// have flushed the caches, torch's long way to them takes microseconds.
#pragma once

#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

namespace mxops::hybridize {

// Autograd does not learn of it. A tensor that nothing else holds is changed in place.
inline at::Tensor restrided(at::Tensor x, at::IntArrayRef sizes, at::IntArrayRef strides) {
  const int64_t offset = x.storage_offset();
  if (x.use_count() > 1)
    x = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(x.storage()),
                                                 x.key_set(), x.dtype());
  x.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return x;
}

struct Geometry {
  at::DimVector sizes, strides;
};

// Each changes the geometry by the operator's further arguments, or returns false to leave the call to torch.
using View = bool (*)(Geometry&, const c10::IValue* arguments);

inline bool reshape(Geometry& x, const c10::IValue* arguments) {
  const at::DimVector sizes = at::infer_size_dv(arguments[0].toDimVector(), c10::multiply_integers(x.sizes));
  const auto strides = at::detail::computeStride(x.sizes, x.strides, sizes);
  if (strides) x = {sizes, *strides};
  return strides.has_value();
}

inline bool transpose(Geometry& x, const c10::IValue* arguments) {
  if (x.sizes.empty()) return false;
  const auto axis = [&](int i) { return c10::maybe_wrap_dim(arguments[i].toInt(), x.sizes.size()); };
  std::swap(x.sizes[axis(0)], x.sizes[axis(1)]), std::swap(x.strides[axis(0)], x.strides[axis(1)]);
  return true;
}

inline bool unsqueeze(Geometry& x, const c10::IValue* arguments) {
  const size_t axis = c10::maybe_wrap_dim(arguments[0].toInt(), x.sizes.size() + 1);
  x.strides.insert(x.strides.begin() + axis, axis == x.sizes.size() ? 1 : x.sizes[axis] * x.strides[axis]);
  x.sizes.insert(x.sizes.begin() + axis, 1);
  return true;
}

inline const std::unordered_map<std::string, View> kViews = {{"aten::view.", reshape},
                                                             {"aten::reshape.", reshape},
                                                             {"aten::transpose.int", transpose},
                                                             {"aten::unsqueeze.", unsqueeze}};

// Leaves the result first on the stack.
inline bool make_view(View view, c10::Stack& stack) {
  const at::Tensor& x = stack[0].toTensor();
  Geometry geometry{at::DimVector(x.sizes()), at::DimVector(x.strides())};
  if (x.is_quantized() || !view(geometry, &stack[1])) return false;
  stack[0] = restrided(std::move(stack[0]).toTensor(), geometry.sizes, geometry.strides);
  return true;
}

}  // namespace mxops::hybridize
