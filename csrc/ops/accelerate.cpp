// Stand-ins for torch's own CPU kernels. Each takes the place of a kernel at that kernel's own dispatch key,
// so autograd, autocast and tracing see no change. What it does not serve, bad arguments included, it hands
// to the kernel that it displaced.
#include "ops/accelerate.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/_log_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_log_softmax_cpu_dispatch.h>
#include <ATen/ops/_safe_softmax_native.h>
#include <ATen/ops/_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_softmax_cpu_dispatch.h>
#include <ATen/ops/add_cpu_dispatch.h>
#include <ATen/ops/addmm_native.h>
#include <ATen/ops/div_cpu_dispatch.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/maximum_cpu_dispatch.h>
#include <ATen/ops/minimum_cpu_dispatch.h>
#include <ATen/ops/mm_native.h>
#include <ATen/ops/mul_cpu_dispatch.h>
#include <ATen/ops/mv_native.h>
#include <ATen/ops/sub_cpu_dispatch.h>
#include <ATen/ops/topk_cpu_dispatch.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>

#include "ops/common.h"

namespace mxops::ops::accelerate {
namespace {

struct Counter {
  static std::vector<const Counter*>& all() {
    static std::vector<const Counter*> counters;
    return counters;
  }

  explicit Counter(const char* op) : name(op) { all().push_back(this); }

  const char* name;
  std::atomic<int64_t> calls = 0;
};

template <Name TorchName>
Counter counter(TorchName.text);

// Counts a call of torch's operator, and makes it one of ours.
template <Name TorchName, class Ours, class... Args>
auto replace(Args&&... args) {
  counter<TorchName>.calls.fetch_add(1, std::memory_order_relaxed);
  return Ours::call(std::forward<Args>(args)...);
}

// An ordinary dense tensor of floats, with elements.
bool is_plain(const auto& x) {
  if constexpr (requires { x.has_names(); }) {
    if (x.has_names()) return false;
  }
  return x.is_cpu() && is_kernel_float(x.scalar_type()) && x.layout() == at::kStrided && !x.is_nested() &&
         !at::isTensorSubclassLike(x) && !x._is_zerotensor() && x.numel() > 0;
}

bool has_rows(const Tensor& x, int64_t dim) { return is_plain(x) && -x.dim() <= dim && dim < x.dim(); }

bool are_alike(const Tensor& x, const Tensor& y) {
  return is_plain(y) && x.scalar_type() == y.scalar_type() && x.sizes() == y.sizes();
}

Tensor softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (to_float || !has_rows(x, dim)) return at::cpu::_softmax(x, dim, to_float);
  return replace<"softmax", SoftmaxOp<"fast_softmax">>(x, dim, 1.0, std::nullopt);
}

// The fused inference path of MultiheadAttention calls this one, in place.
Tensor& softmax_out(const Tensor& x, int64_t dim, bool to_float, Tensor& out) {
  if (to_float || !has_rows(x, dim) || !are_alike(x, out))
    return at::cpu::_softmax_out(out, x, dim, to_float);
  return out.copy_(softmax(x, dim, false));
}

// Attention's softmax, which gives zeros for a row of only -inf.
Tensor safe_softmax(const Tensor& x, int64_t dim, std::optional<at::ScalarType> dtype) {
  if (!has_rows(x, dim) || dtype.value_or(x.scalar_type()) != x.scalar_type())
    return at::native::_safe_softmax(x, dim, dtype);
  Tensor y = softmax(x, dim, false);
  // Such a row is NaN throughout, so one element of each tells whether to look for any.
  if (y.select(dim, 0).sum().isnan().item<bool>()) y.masked_fill_(x.amax(dim, true).isneginf(), 0);
  return y;
}

Tensor log_softmax(const Tensor& x, int64_t dim, bool to_float) {
  if (to_float || !has_rows(x, dim)) return at::cpu::_log_softmax(x, dim, to_float);
  return replace<"log_softmax", SoftmaxOp<"fast_log_softmax">>(x, dim, 1.0, std::nullopt);
}

template <Name TorchName, auto Torch, bool Log>
Tensor softmax_backward(const Tensor& grad, const Tensor& y, int64_t dim, at::ScalarType type) {
  if (!has_rows(y, dim) || !are_alike(y, grad) || type != y.scalar_type()) return Torch(grad, y, dim, type);
  return replace<TorchName, SoftmaxBackwardOp>(grad, y, dim, 1.0, std::nullopt, Log);
}

// Reentrant checkpointing runs forward inside an autograd.Function, and again in backward. If the switch
// moves in between, the masks differ, and nothing in torch notices.
std::atomic<bool> awaits_recomputation = false;

bool drops(const Tensor& x, double p, bool training) {
  if (!training || !(0 < p && p < 1) || !is_plain(x)) return false;
  const auto& state = c10::AutogradState::get_tls_state();
  if (torch::autograd::get_current_graph_task_id() != -1) {
    awaits_recomputation = false;
  } else if (!state.get_fw_grad_mode() && !state.get_inference_mode()) {
    awaits_recomputation = true;
  }
  return true;
}

Tensor dropout(const Tensor& x, double p, bool training) {
  if (!drops(x, p, training)) return at::native::dropout(x, p, training);
  return replace<"dropout", DropoutOp>(x, p, true, at::IntArrayRef());
}

Tensor& dropout_in_place(Tensor& x, double p, bool training) {
  return drops(x, p, training) ? x.copy_(dropout(x, p, true)) : at::native::dropout_(x, p, training);
}

std::tuple<Tensor, Tensor> topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool sorted) {
  if (!has_rows(x, dim) || k < 0 || k > x.size(dim)) return at::cpu::topk(x, k, dim, largest, sorted);
  return replace<"topk", TopKOp>(x, k, dim, largest, sorted);
}

// Along long rows torch runs at the speed of memory already. It loses on short rows, and on results so large
// that their pages are fresh each time.
bool broadcast_wins(const Tensor& a, const Tensor& b) {
  constexpr int64_t kLeastElements = 4096, kLongRow = 128, kFreshBytes = 32 << 20;
  if (a.numel() < 2 || b.numel() < 2 || a.sizes() == b.sizes() || a.scalar_type() != b.scalar_type())
    return false;
  if (a.numel() < kLeastElements / b.numel() || !is_plain(a) || !is_plain(b)) return false;
  if (!at::are_expandable(a.sizes(), b.sizes())) return false;
  const at::DimVector shape = at::infer_size_dimvector(a.sizes(), b.sizes());
  const Tensor& larger = a.numel() < b.numel() ? b : a;
  const bool row_major = a.is_contiguous() && b.is_contiguous();
  if (!row_major && (larger.sizes() != shape || !larger.is_non_overlapping_and_dense())) return false;
  at::DimVector order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const Layout<2> layout = broadcast_layout(a, b, shape, row_major ? order : memory_order(larger));
  return layout.numel >= kLeastElements &&
         (layout.size[0] < kLongRow || layout.numel * a.element_size() >= kFreshBytes);
}

using BinaryKernel = Tensor (*)(const Tensor&, const Tensor&);

template <Name TorchName, Name Ours, BinaryKernel Torch>
Tensor binary(const Tensor& a, const Tensor& b) {
  return broadcast_wins(a, b) ? replace<TorchName, BroadcastOp<Ours>>(a, b) : Torch(a, b);
}

bool is_real(const at::Scalar& number) { return number.isFloatingPoint() || number.isIntegral(false); }

template <Name TorchName, Name Ours, Tensor (*Torch)(const Tensor&, const Tensor&, const at::Scalar&)>
Tensor scaled_binary(const Tensor& a, const Tensor& b, const at::Scalar& alpha) {
  if (!broadcast_wins(a, b) || !is_real(alpha) || alpha.toDouble() != 1) return Torch(a, b, alpha);
  return replace<TorchName, BroadcastOp<Ours>>(a, b);
}

// CSC is here because it is what backward gets from transposing CSR.
bool is_sparse_product(const Tensor& a, const Tensor& b, int64_t b_rank) {
  if (a.layout() != at::kSparseCsr && a.layout() != at::kSparseCsc) return false;
  return a.is_cpu() && !a.key_set().has_any(c10::python_ks) && a.dim() == 2 && a.dense_dim() == 0 &&
         is_plain(b) && b.dim() == b_rank && a.size(1) == b.size(0) && a.scalar_type() == b.scalar_type();
}

Tensor sparse_product(const Tensor& a, const Tensor& b) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return replace<"sparse product", SparseDotOp>(a, b, false);
}

Tensor mm(const Tensor& a, const Tensor& b) {
  return is_sparse_product(a, b, 2) ? sparse_product(a, b) : at::native::_sparse_csr_mm(a, b);
}

Tensor mv(const Tensor& a, const Tensor& b) {
  return is_sparse_product(a, b, 1) ? sparse_product(a, b) : at::native::mv(a, b);
}

Tensor addmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
             const at::Scalar& alpha) {
  if (!is_sparse_product(a, b, 2) || !is_plain(bias) || bias.scalar_type() != b.scalar_type() ||
      !at::is_expandable_to(bias.sizes(), {a.size(0), b.size(1)}) || !is_real(beta) || !is_real(alpha)) {
    return at::native::addmm_sparse_compressed_dense(bias, a, b, beta, alpha);
  }
  Tensor product = sparse_product(a, b);
  if (alpha.toDouble() != 1) product.mul_(alpha);
  return beta.toDouble() == 0 ? product : product.add_(bias, beta);
}

template <auto Function>
void stand_in(torch::Library& library, const char* name, c10::DispatchKey key = c10::DispatchKey::CPU) {
  library.impl(name, torch::dispatch(key, TORCH_FN(Function)));
}

void register_stand_ins(torch::Library& m) {
  using Key = c10::DispatchKey;
  stand_in<softmax>(m, "_softmax");
  stand_in<softmax_out>(m, "_softmax.out");
  stand_in<safe_softmax>(m, "_safe_softmax", Key::CompositeExplicitAutograd);
  stand_in<log_softmax>(m, "_log_softmax");
  stand_in<softmax_backward<"softmax backward", at::cpu::_softmax_backward_data, false>>(
      m, "_softmax_backward_data");
  stand_in<softmax_backward<"log_softmax backward", at::cpu::_log_softmax_backward_data, true>>(
      m, "_log_softmax_backward_data");
  stand_in<dropout>(m, "dropout", Key::CompositeImplicitAutograd);
  stand_in<dropout_in_place>(m, "dropout_", Key::CompositeImplicitAutograd);
  stand_in<topk>(m, "topk");
  stand_in<scaled_binary<"add", "broadcast_add", at::cpu::add>>(m, "add.Tensor");
  stand_in<scaled_binary<"sub", "broadcast_sub", at::cpu::sub>>(m, "sub.Tensor");
  stand_in<binary<"mul", "broadcast_mul", at::cpu::mul>>(m, "mul.Tensor");
  stand_in<binary<"div", "broadcast_div", at::cpu::div>>(m, "div.Tensor");
  stand_in<binary<"maximum", "broadcast_maximum", at::cpu::maximum>>(m, "maximum");
  stand_in<binary<"minimum", "broadcast_minimum", at::cpu::minimum>>(m, "minimum");
  stand_in<mm>(m, "mm", Key::SparseCsrCPU);
  stand_in<addmm>(m, "addmm", Key::SparseCsrCPU);
  stand_in<mv>(m, "mv", Key::CompositeExplicitAutograd);
}

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

bool set_enabled(bool enabled) {
  static torch::Library* library = nullptr;  // not destroyed at exit, when the dispatcher may be gone
  if (!enabled) {
    delete std::exchange(library, nullptr);
    return awaits_recomputation.exchange(false);
  }
  if (library) return false;
  IgnoreWarnings ignore;  // that a kernel is being overridden
  const c10::WarningUtils::WarningHandlerGuard guard(&ignore);
  auto fresh =
      std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  register_stand_ins(*fresh);
  library = fresh.release();
  return false;
}

std::vector<std::pair<const char*, int64_t>> replaced_calls() {
  std::vector<std::pair<const char*, int64_t>> counts;
  for (const Counter* each : Counter::all()) counts.emplace_back(each->name, each->calls);
  return counts;
}

}  // namespace mxops::ops::accelerate
