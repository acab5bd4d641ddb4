// Derivatives for every operator, over one autograd node. Unlike torch::autograd::Function, it works under
// torch.func.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>

#include "runtime/threads.h"

namespace mxops {

// One for each differentiable input, or for each differentiable result. Undefined stands for zero.
using Gradients = c10::SmallVector<at::Tensor, 4>;
using Shape = c10::SmallVector<c10::SymInt, 5>;

// What a backward rule gets.
struct Backward {
  const at::Tensor& grad;           // of the first result
  c10::ArrayRef<at::Tensor> grads;  // of all results; at least one is defined
  c10::SmallVector<at::Tensor, 4> saved;
  c10::ArrayRef<c10::IValue> constants;
  c10::ArrayRef<Shape> input_shapes;
  c10::SmallVector<bool, 4> wanted;
};

struct Recording {
  const char* name;
  Gradients (*rule)(const Backward&);
  std::initializer_list<at::Tensor> inputs;  // undefined where an optional one is absent
  std::initializer_list<at::Tensor> saved;   // may hold results, and undefined tensors
  std::initializer_list<c10::IValue> constants;
};

// Gives the results a grad_fn if an input needs a gradient, and tangents if an input has one.
void differentiate(c10::ArrayRef<at::Tensor> results, const Recording& recording,
                   c10::function_ref<Gradients()> tangents_of_results);

inline void differentiate(const at::Tensor& result, const Recording& recording,
                          c10::function_ref<at::Tensor()> tangent_of_result) {
  differentiate(c10::ArrayRef<at::Tensor>(&result, 1), recording,
                [&] { return Gradients{tangent_of_result()}; });
}

inline std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

template <class... Tensors>
bool needs_gradient(const Tensors&... tensors) {
  return ((tensors.defined() && tensors.requires_grad()) || ...) && c10::GradMode::is_enabled();
}

// Forward mode. A tensor's tangent is undefined if it has none.
inline const at::Tensor& tangent(const at::Tensor& tensor) { return tensor._fw_grad(0); }

template <class... Tensors>
bool has_tangent(const Tensors&... tensors) {
  return ((tensors.defined() && tangent(tensors).defined()) || ...);
}

inline at::Tensor primal(const at::Tensor& tensor) {
  return has_tangent(tensor) ? tensor._fw_primal(0) : tensor;
}

// The sum of the parts of a tangent, either of which may be undefined.
inline at::Tensor add_defined(const at::Tensor& first, const at::Tensor& second) {
  return first.defined() && second.defined() ? first.add(second) : first.defined() ? first : second;
}

template <class... Tensors>
bool is_differentiated(const Tensors&... tensors) {
  return needs_gradient(tensors...) || has_tangent(tensors...);
}

}  // namespace mxops
