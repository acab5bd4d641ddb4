// Stand-ins for torch's own kernels. Each takes the place of a kernel at that kernel's own dispatch key,
// so autograd, autocast and tracing see no change. What it does not serve, bad arguments included, it hands
// to the kernel that it displaced.
#pragma once

#include "accelerate/ledger.h"
#include "accelerate/switch.h"
#include "ops/common.h"
#include "runtime/plain.h"

namespace mxops::accelerate {

using Key = c10::DispatchKey;

template <Name TorchName>
Operator& named() {
  static auto* const one = new Operator(TorchName.text);
  return *one;
}

struct StandIn {};

// What a stand-in returns: nothing for a call that it declines.
using Served = std::optional<Tensor>;
using ServedPair = std::optional<std::tuple<Tensor, Tensor>>;

template <class Function>
struct Signature;

template <class Value, class... Args>
struct Signature<std::optional<Value> (*)(Args...)> {
  // An operator that writes to an argument returns that one.
  static constexpr bool kWrites = (std::is_same_v<Args, Tensor&> || ...);
  using Result = std::conditional_t<kWrites, Tensor&, Value>;
  using Torchs = Result (*)(Args...);

  template <Name TorchName, auto Ours, Torchs Torch, Key>
  struct Kernel {
    static KernelState& state() {
      static auto* const one = new KernelState;
      return *one;
    }

    static Result call(c10::DispatchKeySet keys, Args... args) {
      ledger::StandInCall noted(TorchName.text);
      std::optional<Value> value = Ours(args...);
      if (value) {
        state().calls.fetch_add(1, std::memory_order_relaxed);
      } else {
        noted.decline();
        if (state().displaced.exists()) value = from_override(state().displaced, keys, args...);
        if (!value) return Torch(args...);
      }
      if constexpr (kWrites) {
        return std::get<Tensor&>(std::tuple<Args&...>(args...));
      } else {
        return std::move(*value);
      }
    }
  };

  [[gnu::cold]] static std::optional<Value> from_override(const Override& other, c10::DispatchKeySet keys,
                                                          Args... args) {
    c10::Stack stack{c10::IValue(args)...};
    if (!other.call(keys, stack)) return std::nullopt;
    return c10::impl::PopResult<Value>::call(stack);
  }
};

// `Ours` takes the arguments of the kernel `aten_name`, and `Torch` is torch's own function for it.
template <Name TorchName, auto Ours, typename Signature<decltype(Ours)>::Torchs Torch, Key At = Key::CPU>
StandIn stand_in(const char* aten_name) {
  using Kernel = typename Signature<decltype(Ours)>::template Kernel<TorchName, Ours, Torch, At>;
  named<TorchName>().kernels.push_back(
      {aten_name, At, [] { return torch::CppFunction(TORCH_FN(Kernel::call)); }, &Kernel::state()});
  return {};
}

// For an operator that uses random numbers otherwise than torch does. It has to ask `draws_ours`.
template <Name TorchName>
StandIn draws() {
  named<TorchName>().draws = true;
  return {};
}

inline constexpr const char* kTorchDraws = "under a dispatch mode, or repeating a draw of torch's";

// A condition for serving a call, with what the report says if it fails.
inline bool require(bool holds, const char* otherwise) {
  if (!holds && ledger::is_open) ledger::note_reason(otherwise);
  return holds;
}

inline bool accept(Objection objection) { return require(!objection, objection); }

// Under torch.func.grad we draw nothing new, but a draw of ours may be repeated there.
inline constexpr c10::DispatchKeySet kFuncGrad(Key::FuncTorchGradWrapper);

inline bool is_plain(const Tensor& x, at::DeviceType device = at::kCPU) {
  return accept(objection_to_plain(x, device));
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

inline bool is_wanted_on(const Tensor& x) {
  return x.is_cpu() || require(serves_cuda, "on a GPU, without cuda=True");
}

inline bool is_real(const at::Scalar& number) { return number.isFloatingPoint() || number.isIntegral(false); }

}  // namespace mxops::accelerate
