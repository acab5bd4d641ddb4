// Weights of 8 or 4 bits, as `codes`, `scales`, and a `profile` of the columns' centres and spreads. They are
// constants: gradients reach only the other inputs.
#include "ops/quantized.h"

#include <ATen/ops/arange.h>

#include "ops/common.h"
#include "ops/pointwise.h"
#include "ops/rows.h"
#include "runtime/autograd.h"

namespace mxops::ops::quantized {
namespace {

constexpr int64_t kBlock = QuantizedMatrix::kBlock, kPanelRows = QuantizedMatrix::kPanelRows;

// Kernels take no float64, whose digits the codes would lose anyway.
at::ScalarType kernel_type(at::ScalarType type) { return type == at::kDouble ? at::kFloat : type; }
Tensor readable(const Tensor& x) {
  return (x.scalar_type() == at::kDouble ? x.to(at::kFloat) : x).contiguous();
}

// The search for scales has no formula: other devices go through the CPU, and so get the same bytes.
std::tuple<Tensor, Tensor, Tensor> quantize(const Tensor& weight, int64_t bits) {
  const char* op = QuantizeWeightOp::kName;
  check_float(op, "weight", weight);
  MXOPS_CHECK(weight.dim() == 2 && weight.numel() > 0, op, "expected a matrix with elements, got the shape ",
              weight.sizes());
  MXOPS_CHECK(bits == 8 || bits == 4, op, "expected bits to be 8 or 4, got ", bits);
  const SerialAfterFork serial;
  const int64_t rows = weight.size(0), columns = weight.size(1);
  const int64_t panels = ceil_div(rows, kPanelRows), blocks = ceil_div(columns, kBlock);
  const at::Device device = weight.is_meta() ? at::kMeta : at::kCPU;
  const Tensor codes = new_result(device, {panels, blocks, bits, kPanelRows, 4}, at::kByte),
               scales = new_result(device, {panels, blocks, kPanelRows}, at::kBFloat16),
               profile = new_result(device, {2, blocks * kBlock}, at::kFloat);
  if (!weight.is_meta()) {
    const Tensor source = readable(weight.cpu());
    cpu::launch(QuantizeMatrix{kernel_dtype(source.scalar_type()), source.const_data_ptr(),
                               matrix_of(codes, scales, profile, rows, columns)});
  }
  return {codes.to(weight.device()), scales.to(weight.device()), profile.to(weight.device())};
}

void check_rows(const Tensor& index, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                int64_t rows, int64_t columns, at::ScalarType type) {
  const char* op = QuantizedRowsOp::kName;
  check_matrix(op, codes, scales, profile, rows, columns);
  check_strided(op, "index", index);
  check_same_device(op, "index and the weights", index, codes);
  MXOPS_CHECK(is_index_type(index.scalar_type()), op, "expected index to be int32 or int64, got ",
              dtype_name(index));
  MXOPS_CHECK(is_kernel_float(type), op, "expected a float dtype, got ", type);
}

Tensor rows_kernel(const Tensor& index, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                   int64_t rows, int64_t columns, at::ScalarType type) {
  check_rows(index, codes, scales, profile, rows, columns, type);
  const SerialAfterFork serial;
  const Tensor flat = index.to(at::kLong).contiguous();
  TORCH_CHECK_INDEX(ops::rows::is_within(flat, rows), "mxops.", QuantizedRowsOp::kName,
                    ": index out of range: expected [0, ", rows, "), got ", flat.min().item<int64_t>(),
                    " to ", flat.max().item<int64_t>());
  at::DimVector shape(index.sizes());
  shape.push_back(columns);
  const Tensor result = new_result(at::kCPU, shape, kernel_type(type));
  cpu::launch(
      DequantizeRows{matrix_of(codes.contiguous(), scales.contiguous(), profile.contiguous(), rows, columns),
                     flat.const_data_ptr<int64_t>(), flat.numel(), kernel_dtype(result.scalar_type()),
                     result.mutable_data_ptr()});
  return result.to(type);
}

Function check_linear(const Tensor& x, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                      int64_t rows, int64_t columns, const OptionalTensor& bias,
                      std::string_view activation) {
  const char* op = QuantizedLinearOp::kName;
  check_float(op, "x", x);
  check_matrix(op, codes, scales, profile, rows, columns);
  check_same_device(op, "x and the weights", x, codes);
  MXOPS_CHECK(x.dim() > 0 && x.size(-1) == columns, op, "expected x to have ", columns,
              " features, got the shape ", x.sizes());
  if (bias) {
    check_float(op, "bias", *bias);
    check_same_device(op, "x and bias", x, *bias);
    MXOPS_CHECK(bias->sizes().equals({rows}), op, "expected a bias of shape [", rows, "], got ",
                bias->sizes());
  }
  return pointwise::function_called(op, activation);
}

Tensor linear_kernel(const Tensor& x, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                     int64_t rows, int64_t columns, const OptionalTensor& bias, std::string_view activation) {
  Epilogue epilogue{.activation = check_linear(x, codes, scales, profile, rows, columns, bias, activation)};
  const SerialAfterFork serial;
  const Tensor inputs = readable(x);
  const at::ScalarType type = inputs.scalar_type();
  const Tensor offsets =
      bias ? (bias->scalar_type() == type ? *bias : bias->to(type)).contiguous() : Tensor();
  if (bias) epilogue.bias = {offsets.const_data_ptr(), 0, 0, 1};
  at::DimVector shape(x.sizes());
  shape.back() = rows;
  const Tensor result = new_result(at::kCPU, shape, type);
  cpu::launch(QuantizedProduct{
      kernel_dtype(type), x.numel() / columns, rows, inputs.const_data_ptr(),
      matrix_of(codes.contiguous(), scales.contiguous(), profile.contiguous(), rows, columns), epilogue,
      result.mutable_data_ptr()});
  return type == x.scalar_type() ? result : result.to(x.scalar_type());
}

// Derivatives ignore the rounding of the inputs, whose own would be zero.
Tensor times_weights(const Tensor& x, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                     int64_t rows, int64_t columns, bool transposed) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Tensor all = at::arange(rows, codes.options().dtype(at::kLong));
  const Tensor weights = QuantizedRowsOp::call(all, codes, scales, profile, rows, columns, x.scalar_type());
  Shape shape(x.sym_sizes().begin(), x.sym_sizes().end());
  shape.back() = transposed ? rows : columns;
  const Tensor flat = x.dim() == 1 ? x.unsqueeze(0) : x.flatten(0, -2);
  return ProductOp::call(flat, transposed ? weights.t() : weights, std::nullopt).view_symint(shape);
}

Gradients rule(const Backward& b) {
  const int64_t rows = b.constants[0].toInt(), columns = b.constants[1].toInt();
  return {b.wanted[0] ? times_weights(b.grad, b.saved[0], b.saved[1], b.saved[2], rows, columns, false)
                      : Tensor(),
          b.wanted[1] ? b.grad.sum_to_size({rows}).to(b.constants[2].toScalarType()) : Tensor()};
}

Tensor linear_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& codes, const Tensor& scales,
                       const Tensor& profile, int64_t rows, int64_t columns,
                       const OptionalTensor& optional_bias, std::string_view activation) {
  const Tensor bias = optional_bias.value_or(Tensor());
  if (!is_differentiated(x, bias))
    return QuantizedLinearOp::below_autograd(keys, x, codes, scales, profile, rows, columns, optional_bias,
                                             activation);
  const Function function = pointwise::function_called(QuantizedLinearOp::kName, activation);
  const Tensor y = QuantizedLinearOp::below_autograd(keys, x, codes, scales, profile, rows, columns,
                                                     optional_bias, "identity");
  differentiate(y,
                {"QuantizedLinearBackward",
                 rule,
                 {x, bias},
                 {codes, scales, profile},
                 {rows, columns, (bias.defined() ? bias : x).scalar_type()}},
                [&] {
                  const Tensor of_x =
                      has_tangent(x) ? times_weights(tangent(x), codes, scales, profile, rows, columns, true)
                                     : y.new_zeros_symint(y.sym_sizes());
                  return has_tangent(bias) ? of_x.add(tangent(bias)).to(y.scalar_type()) : of_x;
                });
  return function == Function::identity ? y : PointwiseOp::formula(y, activation, std::nullopt);
}

}  // namespace

void check_matrix(const char* op, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                  int64_t rows, int64_t columns) {
  check_strided(op, "codes", codes);
  check_strided(op, "scales", scales);
  check_same_device(op, "codes and scales", codes, scales);
  const int64_t panels = ceil_div(rows, kPanelRows), blocks = ceil_div(columns, kBlock);
  const int64_t bits = codes.dim() == 5 && codes.size(2) == 4 ? 4 : 8;
  MXOPS_CHECK(
      rows > 0 && columns > 0 && codes.scalar_type() == at::kByte && scales.scalar_type() == at::kBFloat16 &&
          codes.sizes().equals({panels, blocks, bits, kPanelRows, 4}) &&
          scales.sizes().equals({panels, blocks, kPanelRows}),
      op, "expected the uint8 codes and bfloat16 scales of a ", rows, " by ", columns, " matrix, got ",
      dtype_name(codes), " ", codes.sizes(), " and ", dtype_name(scales), " ", scales.sizes());
  check_strided(op, "profile", profile);
  check_same_device(op, "codes and profile", codes, profile);
  MXOPS_CHECK(profile.scalar_type() == at::kFloat && profile.sizes().equals({2, blocks * kBlock}), op,
              "expected a float32 profile of shape [2, ", blocks * kBlock, "], got ", dtype_name(profile),
              " ", profile.sizes());
}

QuantizedMatrix matrix_of(const Tensor& codes, const Tensor& scales, const Tensor& profile, int64_t rows,
                          int64_t columns) {
  float* centres = const_cast<float*>(profile.const_data_ptr<float>());
  return {int(codes.size(2)),
          rows,
          columns,
          const_cast<uint8_t*>(codes.const_data_ptr<uint8_t>()),
          static_cast<BFloat16*>(const_cast<void*>(scales.const_data_ptr())),
          centres,
          centres + profile.size(1)};
}

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_quantize_weight(Tensor weight, int bits) -> (Tensor codes, Tensor scales, Tensor profile)");
  register_devices<quantize, quantize, Devices::cpu>(m, QuantizeWeightOp::kName);
  m.impl(QuantizeWeightOp::kName,
         torch::dispatch(c10::DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback()));
  m.def(
      "quantized_rows(Tensor index, Tensor codes, Tensor scales, Tensor profile, int rows, int columns, "
      "ScalarType dtype) -> "
      "Tensor",
      kTags);
  register_inner<QuantizedRowsOp, rows_kernel, check_rows>(m);
  m.def(
      "quantized_linear(Tensor x, Tensor codes, Tensor scales, Tensor profile, int rows, int columns, "
      "Tensor? bias=None, str "
      "activation='identity') -> Tensor",
      kTags);
  register_kernels<linear_kernel, QuantizedLinearOp::checked_formula<check_linear>, linear_autograd,
                   Devices::cpu>(m, QuantizedLinearOp::kName);
}

}  // namespace mxops::ops::quantized
