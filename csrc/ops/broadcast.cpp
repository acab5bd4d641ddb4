#include "kernel/broadcast.h"

#include <ATen/ops/result_type.h>

#include "ops/broadcast_backward.h"
#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::broadcast {
namespace {

Tensor torch_binary(Binary op, const Tensor& a, const Tensor& b) {
  switch (op) {
    case Binary::add:
      return a.add(b);
    case Binary::sub:
      return a.sub(b);
    case Binary::mul:
      return a.mul(b);
    case Binary::div:
      return a.div(b);
    case Binary::maximum:
      return a.maximum(b);
    case Binary::minimum:
      return a.minimum(b);
    case Binary::power:
      return a.pow(b);
    default:
      return a.hypot(b);
  }
}

// For other devices, and for the dtypes that have no kernel. Errors gain our operator's name.
Tensor composite(const char* name, Binary op, const Tensor& a, const Tensor& b) {
  check_strided(name, "a", a);
  check_strided(name, "b", b);
  const SerialAfterFork serial;
  try {
    return torch_binary(op, a, b);
  } catch (c10::Error& error) {
    error.add_context(c10::str("in mxops.", name, " of ", dtype_name(a), " and ", dtype_name(b)));
    throw;
  }
}

at::DimVector result_shape(const char* name, at::IntArrayRef a, at::IntArrayRef b) {
  const at::IntArrayRef longer = a.size() < b.size() ? b : a, shorter = a.size() < b.size() ? a : b;
  at::DimVector shape(longer);
  for (size_t d = 0; d < shorter.size(); ++d) {
    int64_t& size = shape[longer.size() - shorter.size() + d];
    MXOPS_CHECK(size == shorter[d] || size == 1 || shorter[d] == 1, name,
                "expected shapes that broadcast together, got ", a, " and ", b);
    if (size == 1) size = shorter[d];
  }
  return shape;
}

// The dtype that the kernel would run in, or Undefined if it has none for these operands.
at::ScalarType kernel_type(Binary op, const Tensor& a, const Tensor& b) {
  at::ScalarType type = a.scalar_type();
  if (type != b.scalar_type()) {
    const bool has_bool = type == at::kBool || b.scalar_type() == at::kBool;
    if (has_bool && op == Binary::sub) return at::ScalarType::Undefined;  // torch refuses it
    type = at::result_type(a, b);
    // torch keeps a scalar's full precision in some half-precision operators, and only it knows which.
    const bool is_half = type == at::kHalf || type == at::kBFloat16;
    if (is_half && (a.numel() == 1 || b.numel() == 1)) return at::ScalarType::Undefined;
  }
  if (op == Binary::div && is_index_type(type)) type = c10::get_default_dtype_as_scalartype();
  const bool has_kernel = is_kernel_float(type) || (is_index_type(type) && has_integer_kernel(op));
  return has_kernel ? type : at::ScalarType::Undefined;
}

// a and b have one dtype, for which there is a kernel.
Tensor run_kernel(Binary op, const Tensor& a, const Tensor& b, at::IntArrayRef shape) {
  Tensor out = new_elementwise_result(a, b, shape);
  if (out.numel() == 0) return out;

  launch(out,
         Broadcast{op, kernel_dtype(a.scalar_type()), broadcast_layout(a, b, shape, memory_order(out)),
                   a.const_data_ptr(), b.const_data_ptr(), out.mutable_data_ptr(), should_bypass_cache(out)});
  return out;
}

Tensor by_kernel(const char* name, Binary op, const Tensor& a, const Tensor& b) {
  check_strided(name, "a", a);
  check_strided(name, "b", b);
  const at::DimVector shape = result_shape(name, a.sizes(), b.sizes());
  const at::ScalarType type = kernel_type(op, a, b);
  // torch lets a scalar on the CPU meet a tensor on any device.
  if (type == at::ScalarType::Undefined || a.device() != b.device()) return composite(name, op, a, b);
  if (a.scalar_type() == type && b.scalar_type() == type) return run_kernel(op, a, b, shape);
  const SerialAfterFork serial;
  return run_kernel(op, a.to(type), b.to(type), shape);
}

template <Name OpName, Binary Op>
struct Kernels {
  static Tensor kernel(const Tensor& a, const Tensor& b) { return by_kernel(OpName.text, Op, a, b); }
  static Tensor other(const Tensor& a, const Tensor& b) { return composite(OpName.text, Op, a, b); }

  static Tensor autograd(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b) {
    const bool differentiated = is_differentiated(a, b);
    if (differentiated && (a.is_complex() || b.is_complex())) return other(a, b);  // our rules are for reals
    Tensor out = BroadcastOp<OpName>::below_autograd(keys, a, b);
    if (differentiated) broadcast_backward::attach(Op, a, b, out);
    return out;
  }

  static void define(torch::Library& m) {
    m.def((std::string(OpName.text) + "(Tensor a, Tensor b) -> Tensor").c_str(), kTags);
    register_kernels<kernel, other, autograd>(m, OpName.text);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  Kernels<"broadcast_add", Binary::add>::define(m);
  Kernels<"broadcast_sub", Binary::sub>::define(m);
  Kernels<"broadcast_mul", Binary::mul>::define(m);
  Kernels<"broadcast_div", Binary::div>::define(m);
  Kernels<"broadcast_maximum", Binary::maximum>::define(m);
  Kernels<"broadcast_minimum", Binary::minimum>::define(m);
  Kernels<"broadcast_power", Binary::power>::define(m);
  Kernels<"broadcast_hypot", Binary::hypot>::define(m);
}

}  // namespace mxops::ops::broadcast
