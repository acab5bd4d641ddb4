#include "kernel/softmax.h"

#include <ATen/ops/arange.h>

#include <cmath>

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::softmax {
namespace {

template <bool Log>
using Forward = std::conditional_t<Log, SoftmaxOp<"fast_log_softmax">, SoftmaxOp<"fast_softmax">>;
using BackwardOp = SoftmaxBackwardOp;

// Returns `dim` counted from the front.
int64_t check(const char* op, const Tensor& x, int64_t dim, double temperature,
              const OptionalTensor& length) {
  check_float(op, "x", x);
  dim = wrap_dim(op, "dim", dim, x.dim());
  MXOPS_CHECK(temperature > 0 && std::isfinite(temperature), op,
              "expected a positive finite temperature, got ", temperature);
  if (!length) return dim;
  check_strided(op, "length", *length);
  check_same_device(op, "x and length", x, *length);
  MXOPS_CHECK(at::isIntegralType(length->scalar_type(), /*includeBool=*/false), op,
              "expected length to hold integers, got ", dtype_name(*length));
  Shape rows(x.sym_sizes().begin(), x.sym_sizes().end());
  if (!rows.empty()) rows.erase(rows.begin() + dim);
  MXOPS_CHECK(length->sym_sizes().equals(rows), op, "expected length to have x's shape without dim, ",
              c10::SymIntArrayRef(rows), ", got ", length->sym_sizes());
  return dim;
}

// Prepares a kernel's tensors. Kernels take lengths only along the last axis, so any other is moved there.
class KernelView {
 public:
  KernelView(const Tensor& like, int64_t dim, double temperature, const OptionalTensor& length, bool log)
      : dim_(dim), moved_(length && dim + 1 < like.dim()) {
    if (length) length_ = length->to(at::kLong).contiguous();
    result_ =
        new_result(like.device(), moved_ ? like.movedim(dim, -1).sizes() : like.sizes(), like.scalar_type());
    problem = {kernel_dtype(like.scalar_type()), split_at(result_.sizes(), moved_ ? like.dim() - 1 : dim),
               log, temperature, length ? length_.const_data_ptr<int64_t>() : nullptr};
  }

  SoftmaxProblem problem;

  Tensor input(const Tensor& tensor) const {
    return (moved_ ? tensor.movedim(dim_, -1) : tensor).contiguous();
  }
  void* output() const { return result_.mutable_data_ptr(); }
  bool bypasses_cache() const { return should_bypass_cache(result_); }
  bool backward_bypasses_cache() const {
    return should_bypass_cache(result_, policy::streams_softmax_gradient);
  }
  Tensor result() const { return moved_ ? result_.movedim(-1, dim_).contiguous() : result_; }

 private:
  int64_t dim_;
  bool moved_;
  Tensor length_, result_;
};

template <bool Log>
Tensor forward_kernel(const Tensor& x, int64_t dim, double temperature, const OptionalTensor& length) {
  const SerialAfterFork serial;
  const KernelView view(x, check(Forward<Log>::kName, x, dim, temperature, length), temperature, length, Log);
  if (x.numel())
    launch(x, Softmax{view.problem, view.input(x).const_data_ptr(), view.output(), view.bypasses_cache()});
  return view.result();
}

int64_t check_backward(const Tensor& grad, const Tensor& y, int64_t dim, double temperature,
                       const OptionalTensor& length) {
  check_same_dtype(BackwardOp::kName, "grad and y", grad, y);
  check_same_device(BackwardOp::kName, "grad and y", grad, y);
  MXOPS_CHECK(grad.sizes() == y.sizes(), BackwardOp::kName, "expected grad to have the shape ", y.sizes(),
              ", got ", grad.sizes());
  return check(BackwardOp::kName, y, dim, temperature, length);
}

Tensor backward_kernel(const Tensor& grad, const Tensor& y, int64_t dim, double temperature,
                       const OptionalTensor& length, bool log) {
  const SerialAfterFork serial;
  const KernelView view(y, check_backward(grad, y, dim, temperature, length), temperature, length, log);
  if (y.numel()) {
    launch(y, SoftmaxBackward{view.problem, view.input(grad).const_data_ptr(), view.input(y).const_data_ptr(),
                              view.output(), view.backward_bypasses_cache()});
  }
  return view.result();
}

// `tensor` with `filler` at the positions at or past `length`.
Tensor fill_past(const Tensor& tensor, int64_t dim, const OptionalTensor& length, double filler) {
  if (!length) return tensor;
  if (tensor.dim() == 0) return tensor.masked_fill(length->le(0), filler);
  const Tensor positions = at::arange(tensor.sym_size(dim), length->options().dtype(at::kLong));
  return tensor.masked_fill(positions.ge(length->unsqueeze(-1)).movedim(-1, dim), filler);
}

template <bool Log>
Tensor forward_composite(const Tensor& x, int64_t dim, double temperature, const OptionalTensor& length) {
  dim = check(Forward<Log>::kName, x, dim, temperature, length);
  return x.sym_numel() == 0 ? x.new_empty_symint(x.sym_sizes())
                            : Forward<Log>::formula(x, dim, temperature, length);
}

Tensor backward_composite(const Tensor& grad, const Tensor& y, int64_t dim, double temperature,
                          const OptionalTensor& length, bool log) {
  const Tensor g = fill_past(widened(grad), dim, length, 0), out = widened(y);
  const Tensor grad_x =
      log ? g.sub(out.exp().mul(g.sum(dim, true))) : out.mul(g.sub(g.mul(out).sum(dim, true)));
  return fill_past(grad_x.div(temperature), dim, length, 0).to(y.scalar_type()).contiguous();
}

Tensor backward_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Tensor& y, int64_t dim,
                         double temperature, const OptionalTensor& length, bool log) {
  if (is_differentiated(grad, y)) return backward_composite(grad, y, dim, temperature, length, log);
  return BackwardOp::below_autograd(keys, grad, y, dim, temperature, length, log);
}

template <bool Log>
Gradients rule(const Backward& b) {
  const OptionalTensor length = if_defined(b.saved[1]);
  return {
      BackwardOp::call(b.grad, b.saved[0], b.constants[0].toInt(), b.constants[1].toDouble(), length, Log)};
}

template <bool Log>
Tensor forward_autograd(c10::DispatchKeySet keys, const Tensor& x, int64_t dim, double temperature,
                        const OptionalTensor& length) {
  Tensor y = Forward<Log>::below_autograd(keys, x, dim, temperature, length);
  if (!is_differentiated(x)) return y;
  const char* name = Log ? "FastLogSoftmaxBackward" : "FastSoftmaxBackward";
  differentiate(y, {name, rule<Log>, {x}, {y, length.value_or(Tensor())}, {dim, temperature}}, [&] {
    const Tensor t = fill_past(widened(tangent(x)), dim, length, 0).div(temperature), out = widened(y);
    const Tensor centred = t.sub(t.mul(Log ? out.exp() : out).sum(dim, true));
    return fill_past(Log ? centred : centred.mul(out), dim, length, 0).to(y.scalar_type());
  });
  return y;
}

template <bool Log>
void define(torch::Library& m) {
  const std::string name = Forward<Log>::kName;
  m.def((name + "(Tensor x, int dim=-1, float temperature=1.0, Tensor? length=None) -> Tensor").c_str(),
        kTags);
  register_kernels<forward_kernel<Log>, forward_composite<Log>, forward_autograd<Log>>(m, name.c_str());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  define<false>(m);
  define<true>(m);
  m.def(
      "_softmax_backward(Tensor grad, Tensor y, int dim, float temperature, Tensor? length, bool log) -> "
      "Tensor",
      kTags);
  register_kernels<backward_kernel, backward_composite, backward_autograd>(m, BackwardOp::kName);
}

}  // namespace mxops::ops::softmax
