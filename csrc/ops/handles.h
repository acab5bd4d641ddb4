// Calls to our operators through the dispatcher.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>

namespace mxops {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

template <size_t N>
struct Name {
  char text[N];
  constexpr Name(const char (&literal)[N]) { std::copy_n(literal, N, text); }
};

template <Name OpName, class Signature>
struct Op;

template <Name OpName, class Result, class... Args>
struct Op<OpName, Result(Args...)> {
  static constexpr const char* kName = OpName.text;

  static c10::TypedOperatorHandle<Result(Args...)> find(const char* library) {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow((library + std::string(kName)).c_str(), "")
        .template typed<Result(Args...)>();
  }

  static const auto& handle() {
    static const auto found = find("mxops::");
    return found;
  }

  static Result call(Args... args) { return handle().call(args...); }

  // The operator's plain formula, which is written in Python under `@formula`. It checks nothing.
  static Result formula(Args... args) {
    static const auto found = find("mxops_formulas::");
    return found.call(args...);
  }

  template <auto Check>
  static Result checked_formula(Args... args) {
    Check(args...);
    return formula(args...);
  }

  // For autograd kernels: carries on with the dispatch keys that come after theirs.
  static Result below_autograd(c10::DispatchKeySet keys, Args... args) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return handle().redispatch(keys & c10::after_ADInplaceOrView_keyset, args...);
  }
};

template <Name OpName>
using SoftmaxOp = Op<OpName, Tensor(const Tensor&, int64_t, double, const OptionalTensor&)>;
using SoftmaxBackwardOp = Op<"_softmax_backward", Tensor(const Tensor&, const Tensor&, int64_t, double,
                                                         const OptionalTensor&, bool)>;
template <Name OpName>
using BroadcastOp = Op<OpName, Tensor(const Tensor&, const Tensor&)>;
template <Name OpName>
using SparseReduceOp = Op<OpName, Tensor(const Tensor&, int64_t)>;

using ExpOp = Op<"fast_exp", Tensor(const Tensor&)>;
using DropoutOp = Op<"dropout", Tensor(const Tensor&, double, bool, at::IntArrayRef)>;
using TopKOp = Op<"topk", std::tuple<Tensor, Tensor>(const Tensor&, c10::SymInt, int64_t, bool, bool)>;
using SearchOp =
    Op<"search", std::tuple<Tensor, Tensor>(const Tensor&, const Tensor&, c10::SymInt, std::string_view)>;
using SparseDotOp = Op<"sparse_dot", Tensor(const Tensor&, const Tensor&, bool)>;
using CsrDotOp =
    Op<"csr_dot", Tensor(const Tensor&, const Tensor&, const Tensor&, c10::SymInt, const Tensor&, bool)>;
using SampledOp = Op<"_csr_sampled_dot", Tensor(const Tensor&, const Tensor&, const Tensor&, const Tensor&)>;
using AttentionOp = Op<"attention", Tensor(const Tensor&, const Tensor&, const Tensor&, const OptionalTensor&,
                                           double, bool, std::optional<double>, bool)>;
using ProductOp = Op<"_product", Tensor(const Tensor&, const Tensor&, const OptionalTensor&)>;
using QuantizeOp = Op<"quantize_2bit", Tensor(const Tensor&, const Tensor&, double)>;
using DequantizeOp = Op<"dequantize_2bit", Tensor(const Tensor&, c10::SymInt, double)>;
using QuantizedRowsOp = Op<"quantized_rows", Tensor(const Tensor&, const Tensor&, const Tensor&,
                                                    const Tensor&, int64_t, int64_t, at::ScalarType)>;
using QuantizedLinearOp =
    Op<"quantized_linear", Tensor(const Tensor&, const Tensor&, const Tensor&, const Tensor&, int64_t,
                                  int64_t, const OptionalTensor&, std::string_view)>;

// Inner ones: the caller's own operator has the derivative.
using PointwiseOp = Op<"_pointwise", Tensor(const Tensor&, std::string_view, const OptionalTensor&)>;
using SortOp = Op<"_sort", std::tuple<Tensor, Tensor>(const Tensor&, bool)>;
using MultinomialOp = Op<"_multinomial", Tensor(const Tensor&, const Tensor&, bool)>;
using GatherOp = Op<"_gather_rows", Tensor(const Tensor&, const Tensor&)>;
using ScatterOp =
    Op<"_scatter_rows", Tensor(const Tensor&, const Tensor&, const Tensor&, std::string_view, bool)>;
using MultiplyOp = Op<"_multiply", Tensor(const Tensor&, const Tensor&, const OptionalTensor&, double, double,
                                          std::string_view)>;
using PackOp = Op<"_pack", Tensor(const Tensor&)>;
using PackedMultiplyOp = Op<"_multiply_packed", Tensor(const Tensor&, const Tensor&, int64_t,
                                                       const OptionalTensor&, std::string_view)>;
using QuantizeWeightOp = Op<"_quantize_weight", std::tuple<Tensor, Tensor, Tensor>(const Tensor&, int64_t)>;
using CsrExtremeOp = Op<"_csr_extreme", std::tuple<Tensor, Tensor>(const Tensor&, const Tensor&,
                                                                   const Tensor&, const Tensor&, bool, bool)>;

}  // namespace mxops
