// Which tensors our kernels may be given behind the caller's back.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>

#include "machine/policy.h"
#include "runtime/dtypes.h"

namespace mxops {

inline constexpr Objection kUnusual = "unusual arguments";

// None to an ordinary dense tensor with elements.
Objection objection_to_tensor(const auto& x, at::DeviceType device = at::kCPU,
                              c10::DispatchKeySet tolerated = {}) {
  if constexpr (requires { x.has_names(); }) {
    if (x.has_names()) return kUnusual;
  }
  if (x.device().type() != device || x.layout() != at::kStrided || x.is_nested())
    return device == at::kCPU ? "not a dense CPU tensor" : "not a dense CUDA tensor";
  if (x.key_set().has_any(at::kTensorSubclassLike - tolerated) || x._is_zerotensor())
    return "traced, or a subclass";
  return x.numel() ? nullptr : "empty";
}

inline Objection objection_to_floats(const at::Tensor& x, at::DeviceType device = at::kCPU,
                                     c10::DispatchKeySet tolerated = {}) {
  return is_kernel_float(x.scalar_type()) ? objection_to_tensor(x, device, tolerated) : "not a float dtype";
}

// A dispatch mode, as in tracing, should see torch's operators and not ours.
inline Objection objection_to_plain(const at::Tensor& x, at::DeviceType device = at::kCPU) {
  if (c10::impl::dispatch_mode_enabled()) return "under a dispatch mode";
  return x.is_neg() ? kUnusual : objection_to_floats(x, device);
}

}  // namespace mxops
