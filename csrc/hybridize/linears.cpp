// Linear layers that share an input, each with its epilogue. The weights are read as they lie.
#include <ATen/ops/linear.h>

#include "cpu/parallel.h"
#include "kernel/convolution.h"
#include "ops/common.h"
#include "ops/pointwise.h"
#include "ops/quantized.h"

namespace mxops::hybridize::linears {
namespace {

using Biases = c10::List<OptionalTensor>;
using LinearsOp =
    Op<"_linears", std::vector<Tensor>(const Tensor&, at::TensorList, at::IntArrayRef, const Biases&,
                                       std::string_view, const OptionalTensor&, bool)>;

struct Layer {
  int64_t columns;
  Tensor weight, scales, profile;  // the last two only if `weight` has codes
  Tensor bias, residual, gate, result;
  Function activation = Function::identity;
};
using Layers = c10::SmallVector<Layer, 3>;

Layers check(const Tensor& x, at::TensorList weights, at::IntArrayRef widths, const Biases& biases,
             std::string_view activation, const OptionalTensor& residual, bool gated) {
  const char* op = LinearsOp::kName;
  check_narrow_float(op, "x", x);
  MXOPS_CHECK(x.dim() > 0 && !widths.empty() && biases.size() == widths.size() &&
                  (!gated || widths.size() == 2) && (!gated || widths[0] == widths[1]),
              op, "expected a width and a bias for each layer, and for a gate two layers of one width");
  Layers layers;
  for (const int64_t width : widths) {
    const size_t parts = !weights.empty() && weights[0].scalar_type() == at::kByte ? 3 : 1;
    MXOPS_CHECK(weights.size() >= parts, op,
                "expected a weight, or codes, scales and a profile, for each layer");
    Layer layer{width, weights[0]};
    if (parts == 3) {
      ops::quantized::check_matrix(op, weights[0], weights[1], weights[2], width, x.size(-1));
      layer = {width, weights[0].contiguous(), weights[1].contiguous(), weights[2].contiguous()};
    } else {
      check_same_dtype(op, "x and a weight", x, layer.weight);
      MXOPS_CHECK(layer.weight.sizes().equals({width, x.size(-1)}), op, "expected a weight of shape [", width,
                  ", ", x.size(-1), "], got ", layer.weight.sizes());
      if (layer.weight.stride(0) != 1 && layer.weight.stride(1) != 1)
        layer.weight = layer.weight.contiguous();
    }
    if (const OptionalTensor bias = biases.get(layers.size())) {
      check_same_dtype(op, "x and a bias", x, *bias);
      MXOPS_CHECK(bias->sizes().equals({width}), op, "expected a bias of shape [", width, "], got ",
                  bias->sizes());
      layer.bias = bias->contiguous();
    }
    weights = weights.slice(parts);
    layers.push_back(std::move(layer));
  }
  Layer& last = layers.back();
  last.activation = ops::pointwise::function_called(op, activation);
  if (!residual) return layers;
  check_same_dtype(op, "x and residual", x, *residual);
  MXOPS_CHECK(residual->dim() == x.dim() && residual->size(-1) == last.columns &&
                  residual->sizes().slice(0, x.dim() - 1) == x.sizes().slice(0, x.dim() - 1),
              op, "expected a residual of the last result's shape, got ", residual->sizes());
  last.residual = residual->contiguous();
  return layers;
}

// Some columns of a layer. Only a few rows may be cut so.
void multiply(const Tensor& x, const Layer& layer, int64_t first, int64_t count) {
  const int64_t depth = x.size(-1), rows = x.numel() / depth, size = x.element_size();
  const auto from_first = [&](const Tensor& row, int64_t step = 1) -> const void* {
    return row.defined() ? static_cast<const char*>(row.const_data_ptr()) + first * step * size : nullptr;
  };
  const DType dtype = kernel_dtype(x.scalar_type());
  const Epilogue epilogue{.bias = {from_first(layer.bias), 0, 0, 1},
                          .activation = layer.activation,
                          .residual = from_first(layer.residual),
                          .gate = from_first(layer.gate),
                          .pitch = layer.columns};
  void* result = const_cast<void*>(from_first(layer.result));
  const Tensor& weight = layer.weight;
  if (layer.scales.defined()) {
    const auto matrix = ops::quantized::matrix_of(weight, layer.scales, layer.profile, layer.columns, depth);
    return cpu::launch(QuantizedProduct{dtype, rows, count, x.const_data_ptr(),
                                        matrix.some_rows(first, count), epilogue, result});
  }
  if (dtype == DType::float32 && weight.is_contiguous() && rows > Product::kThin) {
    const auto floats = [](const void* data) { return static_cast<const float*>(data); };
    return cpu::launch(Convolution{Convolution::Method::direct,
                                   {x.const_data_ptr<float>(), 1, depth, {1}, {rows}},
                                   count,
                                   weight.const_data_ptr<float>(),
                                   false,
                                   nullptr,
                                   floats(epilogue.bias.data),
                                   floats(epilogue.residual),
                                   floats(epilogue.gate),
                                   layer.activation,
                                   static_cast<float*>(result)});
  }
  cpu::launch(Product{dtype,
                      policy::product_method({1, rows, count, depth}),
                      1,
                      rows,
                      count,
                      depth,
                      {x.const_data_ptr(), 0, depth, 1},
                      {from_first(weight, weight.stride(0)), 0, weight.stride(1), weight.stride(0)},
                      epilogue,
                      result});
}

// A few rows wait on memory. So the threads start once, and each reads a long run of the layers' weights.
void multiply_side_by_side(const Tensor& x, const Layers& layers, bool gated) {
  constexpr int64_t kUnit = 32, kGrain = 1 << 15;  // columns, and weights
  const auto units_of = [](const Layer& layer) { return std::max<int64_t>(1, layer.columns / kUnit); };
  int64_t units = 0;
  for (const Layer& layer : layers) units = (gated ? 0 : units) + units_of(layer);
  cpu::parallel_for(units, cpu::grain_for(kGrain, kUnit * x.size(-1)), [&](int64_t begin, int64_t end) {
    for (const Layer& layer : layers) {
      const int64_t first = std::max<int64_t>(0, begin) * kUnit;
      const int64_t last = end >= units_of(layer) ? layer.columns : end * kUnit;
      if (begin < units_of(layer) && first < last) multiply(x, layer, first, last - first);
      if (!gated) begin -= units_of(layer), end -= units_of(layer);
    }
  });
}

Tensor by_torch(const Tensor& x, const Layer& layer, std::string_view activation) {
  Tensor y = at::linear(x, layer.weight, layer.bias);
  if (layer.residual.defined()) y.add_(layer.residual);
  if (layer.activation != Function::identity) y = PointwiseOp::call(y, activation, std::nullopt);
  return layer.gate.defined() ? y.mul_(layer.gate) : y;
}

std::vector<Tensor> kernel(const Tensor& input, at::TensorList weights, at::IntArrayRef widths,
                           const Biases& biases, std::string_view activation, const OptionalTensor& residual,
                           bool gated) {
  Layers layers = check(input, weights, widths, biases, activation, residual, gated);
  if (!input.numel() || std::ranges::count(widths, 0))
    return LinearsOp::formula(input, weights, widths, biases, activation, residual, gated);
  const SerialAfterFork serial;
  const Tensor x = input.contiguous();
  const int64_t rows = x.numel() / x.size(-1);
  const auto is_torchs = [objection = policy::fused_layer(kernel_dtype(x.scalar_type()), rows)](
                             const Layer& layer) { return objection && !layer.scales.defined(); };
  const bool go_side_by_side =
      layers.size() > 1 && rows <= Product::kThin && std::ranges::none_of(layers, is_torchs);
  std::vector<Tensor> results;
  at::DimVector shape(x.sizes());
  for (Layer& layer : layers) {
    if (gated && !results.empty()) layer.gate = results.back(), results.clear();
    shape.back() = layer.columns;
    layer.result =
        is_torchs(layer) ? by_torch(x, layer, activation) : new_result(at::kCPU, shape, x.scalar_type());
    if (!is_torchs(layer) && !go_side_by_side) multiply(x, layer, 0, layer.columns);
    results.push_back(layer.result);
  }
  if (go_side_by_side) multiply_side_by_side(x, layers, gated);
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "_linears(Tensor x, Tensor[] weights, int[] widths, Tensor?[] biases, str activation='identity', "
      "Tensor? residual=None, bool gated=False) -> Tensor[]");
  register_inner<LinearsOp, kernel, check>(m);
}

}  // namespace mxops::hybridize::linears
