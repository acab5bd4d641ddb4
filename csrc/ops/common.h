// Argument checks, and the step from tensors to what kernels take.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <algorithm>
#include <numeric>

#include "kernel/layout.h"
#include "ops/handles.h"
#include "runtime/allocation.h"
#include "runtime/device.h"
#include "runtime/dtypes.h"
#include "runtime/strides.h"
#include "runtime/threads.h"

// Every message opens with the operator's name.
#define MXOPS_CHECK(condition, op, ...) TORCH_CHECK(condition, "mxops.", op, ": ", __VA_ARGS__)

namespace mxops {

// As Python spells it: "float32".
inline std::string dtype_name(const Tensor& tensor) {
  return std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

inline void check_strided(const char* op, const char* name, const Tensor& tensor) {
  MXOPS_CHECK(tensor.defined(), op, "expected ", name, " to be a tensor, got None");
  MXOPS_CHECK(tensor.layout() == at::kStrided, op, "expected ", name, " to be dense, got layout ",
              tensor.layout());
}

inline void check_float(const char* op, const char* name, const Tensor& tensor) {
  check_strided(op, name, tensor);
  MXOPS_CHECK(is_kernel_float(tensor.scalar_type()), op, "expected ", name,
              " to be float32, float64, float16 or bfloat16, got ", dtype_name(tensor));
}

inline void check_narrow_float(const char* op, const char* name, const Tensor& tensor) {
  check_strided(op, name, tensor);
  MXOPS_CHECK(is_kernel_float(tensor.scalar_type()) && tensor.scalar_type() != at::kDouble, op, "expected ",
              name, " to be float32, float16 or bfloat16, got ", dtype_name(tensor));
}

inline void check_same_dtype(const char* op, const char* names, const Tensor& first, const Tensor& second) {
  MXOPS_CHECK(first.scalar_type() == second.scalar_type(), op, "expected ", names, " to have one dtype, got ",
              dtype_name(first), " and ", dtype_name(second));
}

inline void check_same_device(const char* op, const char* names, const Tensor& first, const Tensor& second) {
  MXOPS_CHECK(first.device() == second.device(), op, "expected ", names, " to be on one device, got ",
              first.device(), " and ", second.device());
}

// As in torch, a 0-D tensor counts as having one axis.
inline int64_t wrap_dim(const char* op, const char* name, int64_t dim, int64_t rank) {
  const int64_t axes = std::max<int64_t>(rank, 1);
  TORCH_CHECK_INDEX(-axes <= dim && dim < axes, "mxops.", op, ": expected ", name, " in [", -axes, ", ",
                    axes - 1, "] for a ", rank, "-D tensor, got ", dim);
  return dim < 0 ? dim + axes : dim;
}

inline AxisSplit split_at(at::IntArrayRef sizes, int64_t dim) {
  AxisSplit split{1, 1, 1};
  for (int64_t d = 0; d < int64_t(sizes.size()); ++d) {
    (d < dim ? split.outer : d == dim ? split.n : split.inner) *= sizes[d];
  }
  return split;
}

// A dense tensor's axes, from the innermost in memory outwards.
inline at::DimVector memory_order(const Tensor& dense) {
  at::DimVector order(dense.dim());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!dense.is_contiguous()) {
    const auto strides = dense.strides();
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t i, int64_t j) { return strides[i] < strides[j]; });
  }
  return order;
}

// The walk over two operands that broadcast to `shape`, whose axes lie in memory in this order.
inline Layout<2> broadcast_layout(const Tensor& a, const Tensor& b, at::IntArrayRef shape,
                                  at::IntArrayRef order) {
  const auto stride = [&](const Tensor& operand, int64_t d) {
    d -= shape.size() - operand.dim();
    return d < 0 || operand.sizes()[d] == 1 ? 0 : operand.strides()[d];
  };
  Layout<2> layout;
  for (const int64_t d : order) layout.add_outer_axis(shape[d], {stride(a, d), stride(b, d)});
  return layout;
}

// `x` without gaps or repeats in memory, laid out as torch.empty_like(x) is.
inline Tensor densely_packed(const Tensor& x) { return x.is_non_overlapping_and_dense() ? x : x.clone(); }

inline const std::vector<at::Tag> kTags{at::Tag::pt2_compliant_tag};

enum class Devices { cpu, cpu_and_cuda };

// Registers an operator for the devices that have kernels, and as a composite for every other one.
template <auto Kernel, auto Composite, Devices Served = Devices::cpu_and_cuda>
void register_devices(torch::Library& library, const char* name) {
  library.impl(name, torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(Kernel)));
  if (kHasCuda && Served == Devices::cpu_and_cuda)
    library.impl(name, torch::dispatch(c10::DispatchKey::CUDA, TORCH_FN(Kernel)));
  library.impl(name, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(Composite)));
}

template <auto Kernel, auto Composite, auto Autograd, Devices Served = Devices::cpu_and_cuda>
void register_kernels(torch::Library& library, const char* name) {
  register_devices<Kernel, Composite, Served>(library, name);
  library.impl(name, torch::dispatch(c10::DispatchKey::Autograd, TORCH_FN(Autograd)));
}

// Registers an operator with a kernel for the CPU, its formula for other devices, and no derivative.
template <class Operator, auto Kernel, auto Check>
void register_inner(torch::Library& library) {
  register_devices<Kernel, Operator::template checked_formula<Check>, Devices::cpu>(library, Operator::kName);
  library.impl(Operator::kName, torch::dispatch(c10::DispatchKey::Autograd,
                                                torch::autograd::autogradNotImplementedFallback()));
}

// Registers an operator that is made of others, and so inherits their derivatives and transforms.
template <auto Function>
void register_composite(torch::Library& library, const char* name) {
  library.impl(name, torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(Function)));
  // Without this, vmap would call the whole operator once for each sample.
  library.impl(name, torch::dispatch(c10::DispatchKey::FuncTorchBatchedDecomposition, TORCH_FN(Function)));
}

}  // namespace mxops
