// Stand-ins for torch's own kernels. Each takes the place of a kernel at that kernel's own dispatch key,
// so autograd, autocast and tracing see no change. What it does not serve, bad arguments included, it hands
// to the kernel that it displaced.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>

#include "kernel/rows.h"
#include "ops/accelerate.h"
#include "ops/common.h"
#include "ops/ledger.h"

namespace mxops::ops::accelerate {

using Key = c10::DispatchKey;

template <Name TorchName>
Operator& named() {
  static auto* const one = new Operator(TorchName.text);
  return *one;
}

struct StandIn {};

template <Name TorchName, auto Function, class Signature = decltype(Function)>
struct Noted;

template <Name TorchName, auto Function, class Result, class... Args>
struct Noted<TorchName, Function, Result (*)(Args...)> {
  static Result call(Args... args) {
    const ledger::StandInCall noted(TorchName.text);
    return Function(std::forward<Args>(args)...);
  }
};

template <Name TorchName, auto Function>
StandIn stand_in(const char* aten_name, Key key = Key::CPU) {
  named<TorchName>().kernels.push_back(
      {aten_name, key, [] { return torch::CppFunction(TORCH_FN((Noted<TorchName, Function>::call))); }});
  return {};
}

// For one that uses random numbers otherwise than torch does. It has to ask `draws_ours`.
template <Name TorchName, auto Function>
StandIn drawing_stand_in(const char* aten_name, Key key = Key::CPU) {
  named<TorchName>().draws = true;
  return stand_in<TorchName, Function>(aten_name, key);
}

template <Name TorchName>
void count() {
  named<TorchName>().calls.fetch_add(1, std::memory_order_relaxed);
  if (ledger::is_open) ledger::note_served();
}

inline constexpr const char* kNoGain = "torch is as fast on this processor";
inline constexpr const char* kTorchDraws = "under a dispatch mode, or repeating a draw of torch's";

// A condition for serving a call, with what the report says if it fails.
inline bool require(bool holds, const char* otherwise) {
  if (!holds && ledger::is_open) ledger::note_reason(otherwise);
  return holds;
}

// Counts a call of torch's operator, and makes it one of ours.
template <Name TorchName, class Ours, class... Args>
auto replace(Args&&... args) {
  count<TorchName>();
  return Ours::call(std::forward<Args>(args)...);
}

// An ordinary dense tensor with elements.
bool is_ordinary(const auto& x, at::DeviceType device = at::kCPU) {
  if constexpr (requires { x.has_names(); }) {
    if (x.has_names()) return false;
  }
  return require(x.device().type() == device && x.layout() == at::kStrided && !x.is_nested(),
                 device == at::kCPU ? "not a dense CPU tensor" : "not a dense CUDA tensor") &&
         require(!x.key_set().has_any(at::kTensorSubclassLike) && !x._is_zerotensor(),
                 "traced, or a subclass") &&
         require(x.numel() > 0, "empty");
}

inline bool holds_floats(const Tensor& x, at::DeviceType device = at::kCPU) {
  return require(is_kernel_float(x.scalar_type()), "not a float dtype") && is_ordinary(x, device);
}

// A dispatch mode, as in tracing, should see torch's operators and not ours.
inline bool is_plain(const Tensor& x, at::DeviceType device = at::kCPU) {
  return require(!c10::impl::dispatch_mode_enabled(), "under a dispatch mode") && holds_floats(x, device) &&
         !x.is_neg();
}

inline bool has_rows(const Tensor& x, int64_t dim, at::DeviceType device = at::kCPU) {
  return is_plain(x, device) && -x.dim() <= dim && dim < x.dim();
}

// `x` is plain.
inline bool are_alike(const Tensor& x, const Tensor& y) {
  return is_plain(y, x.device().type()) && x.device() == y.device() && x.scalar_type() == y.scalar_type() &&
         x.sizes() == y.sizes();
}

// For a stand-in that has both kinds of kernel: the device that it would serve `x` on.
inline at::DeviceType device_for(const Tensor& x) { return kHasCuda && x.is_cuda() ? at::kCUDA : at::kCPU; }

// `is_faster` says whether calls of this kind beat torch's on the GPU that they were measured on.
inline bool is_wanted_on_cuda(const Tensor& x, bool is_faster) {
  const CudaCalls wanted = cuda_calls;
  return wanted == CudaCalls::all ||
         (require(wanted != CudaCalls::none, "cuda=False") && require(is_faster, "no faster on a GPU") &&
          require(is_measured_gpu(x.device()), "not measured on this GPU; try cuda=True"));
}

inline bool is_real(const at::Scalar& number) { return number.isFloatingPoint() || number.isIntegral(false); }

inline std::optional<Reduction> reduction_called(std::string_view name) {
  if (name == "sum") return Reduction::sum;
  if (name == "mean") return Reduction::mean;
  if (name == "amax" || name == "max") return Reduction::max;
  return require(name == "amin" || name == "min", "another reduction") ? std::optional(Reduction::min)
                                                                       : std::nullopt;
}

}  // namespace mxops::ops::accelerate
