// Convolution with its epilogue, and pooling. Both take any layout and give channels-last.
#include "kernel/convolution.h"

#include <ATen/ops/addcmul.h>
#include <ATen/ops/conv2d.h>

#include "ops/common.h"
#include "ops/pointwise.h"

namespace mxops::hybridize::convolution {
namespace {

using Pair = at::IntArrayRef;
using Statistics = c10::List<OptionalTensor>;
using ConvolveOp =
    Op<"_convolve", Tensor(const Tensor&, const Tensor&, const OptionalTensor&, Pair, Pair, Pair, int64_t,
                           const Statistics&, double, const OptionalTensor&, std::string_view)>;
using MaxPoolOp = Op<"_max_pool", Tensor(const Tensor&, Pair, Pair, Pair, Pair)>;
constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

void check_float32(const char* op, const char* name, const Tensor& x, int64_t axes) {
  check_strided(op, name, x);
  MXOPS_CHECK(x.scalar_type() == at::kFloat && x.dim() == axes, op, "expected ", name, " to be float32 with ",
              axes, " axes, got ", dtype_name(x), " ", x.sizes());
}

// Without its data.
Images images_of(const char* op, const Tensor& x, Pair taps, Pair stride, Pair padding, Pair dilation) {
  check_float32(op, "x", x, 4);
  for (const Pair pair : {taps, stride, padding, dilation})
    MXOPS_CHECK(pair.size() == 2, op, "expected a number for each of two axes, got ", pair);
  const auto window = [&](int d) {
    const Window w{x.size(2 + d), taps[d], stride[d], padding[d], dilation[d]};
    MXOPS_CHECK(w.taps > 0 && w.stride > 0 && w.padding >= 0 && w.dilation > 0 && w.span() <= w.padded(), op,
                "expected a window of ", taps, " to fit images of shape ", x.sizes());
    return w;
  };
  return {nullptr, x.size(0), x.size(1), window(0), window(1)};
}

std::array<int64_t, 4> result_shape(const Images& x, int64_t channels) {
  return {x.batch, channels, x.down.outputs(), x.across.outputs()};
}

Tensor new_images(const Images& x, int64_t channels) {
  const auto shape = result_shape(x, channels);
  return new_result(at::kCPU, shape, c10::get_channels_last_strides_2d(at::IntArrayRef(shape)), at::kFloat);
}

Images check(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, Pair stride, Pair padding,
             Pair dilation, int64_t groups, const Statistics& norm, double, const OptionalTensor& residual,
             std::string_view activation) {
  const char* op = ConvolveOp::kName;
  check_float32(op, "weight", weight, 4);
  const Images images = images_of(op, x, weight.sizes().slice(2), stride, padding, dilation);
  const int64_t filters = weight.size(0);
  MXOPS_CHECK(groups > 0 && filters % groups == 0 && weight.size(1) * groups == images.channels, op,
              "expected a weight that fits ", images.channels, " channels in ", groups, " groups, got ",
              weight.sizes());
  MXOPS_CHECK(norm.empty() || (norm.size() == 4 && norm.get(2) && norm.get(3)), op,
              "expected a batch norm's weight, bias, mean and variance, or none of them");
  for (size_t i = 0; i <= norm.size(); ++i) {
    const OptionalTensor each = i < norm.size() ? norm.get(i) : bias;
    MXOPS_CHECK(!each || (each->scalar_type() == at::kFloat && each->sizes().equals({filters})), op,
                "expected a float32 for each of ", filters, " filters, got ", dtype_name(*each), " ",
                each->sizes());
  }
  MXOPS_CHECK(!residual || (residual->scalar_type() == at::kFloat &&
                            residual->sizes().equals(result_shape(images, filters))),
              op, "expected a float32 residual of the result's shape, got ", residual->sizes());
  ops::pointwise::function_called(op, activation);
  return images;
}

// The bias and the batch norm as a scale and a shift, in two rows.
Tensor folded(int64_t filters, const OptionalTensor& bias, const Statistics& norm, double epsilon) {
  const Tensor both = new_result(at::kCPU, {2, filters}, at::kFloat);
  float *scale = both.mutable_data_ptr<float>(), *shift = scale + filters;
  const auto for_each = [&](const OptionalTensor& values, auto f) {
    if (!values) return;
    const float* data = values->const_data_ptr<float>();
    for (int64_t i = 0, stride = values->stride(0); i < filters; ++i) f(i, data[i * stride]);
  };
  std::fill_n(scale, filters, 1.0f), std::fill_n(shift, filters, 0.0f);
  for_each(bias, [&](int64_t i, float value) { shift[i] = value; });
  if (norm.empty()) return both;
  for_each(norm.get(3),
           [&](int64_t i, float variance) { scale[i] = 1 / std::sqrt(variance + float(epsilon)); });
  for_each(norm.get(0), [&](int64_t i, float weight) { scale[i] *= weight; });
  for_each(norm.get(2), [&](int64_t i, float mean) { shift[i] = (shift[i] - mean) * scale[i]; });
  for_each(norm.get(1), [&](int64_t i, float value) { shift[i] += value; });
  return both;
}

Tensor kernel(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, Pair stride, Pair padding,
              Pair dilation, int64_t groups, const Statistics& norm, double epsilon,
              const OptionalTensor& residual, std::string_view activation) {
  Images images =
      check(x, weight, bias, stride, padding, dilation, groups, norm, epsilon, residual, activation);
  const SerialAfterFork serial;
  const int64_t filters = weight.size(0);
  const Tensor input = x.contiguous(kChannelsLast), factors = folded(filters, bias, norm, epsilon);
  const Function function = ops::pointwise::function_called(ConvolveOp::kName, activation);
  const bool is_depthwise = groups > 1 && groups == filters && groups == images.channels;
  if ((groups > 1 && !is_depthwise) || !x.numel() || !filters ||
      policy::fused_layer(DType::float32, images.outputs())) {
    Tensor y = at::conv2d(input, weight, std::nullopt, stride, padding, dilation, groups);
    at::addcmul_out(y, factors[1].view({filters, 1, 1}), y, factors[0].view({filters, 1, 1}));
    if (residual) y.add_(*residual);
    return (function == Function::identity ? y : PointwiseOp::call(y, activation, std::nullopt))
        .contiguous(kChannelsLast);
  }
  const bool channels_last = !weight.is_contiguous() && weight.is_contiguous(kChannelsLast);
  const Tensor weights = channels_last ? weight : weight.contiguous(), result = new_images(images, filters);
  const Tensor added = residual ? residual->contiguous(kChannelsLast) : Tensor();
  images.data = input.const_data_ptr<float>();
  const float* scale = factors.const_data_ptr<float>();
  cpu::launch(
      Convolution{is_depthwise ? Convolution::Method::depthwise : policy::convolution_method(images, filters),
                  images, filters, weights.const_data_ptr<float>(), channels_last, scale, scale + filters,
                  residual ? added.const_data_ptr<float>() : nullptr, nullptr, function,
                  result.mutable_data_ptr<float>()});
  return result;
}

Images check_pool(const Tensor& x, Pair taps, Pair stride, Pair padding, Pair dilation) {
  return images_of(MaxPoolOp::kName, x, taps, stride, padding, dilation);
}

Tensor pool_kernel(const Tensor& x, Pair taps, Pair stride, Pair padding, Pair dilation) {
  Images images = check_pool(x, taps, stride, padding, dilation);
  const SerialAfterFork serial;
  const Tensor input = x.contiguous(kChannelsLast), result = new_images(images, images.channels);
  images.data = input.const_data_ptr<float>();
  if (result.numel()) cpu::launch(MaxPool{images, result.mutable_data_ptr<float>()});
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "_convolve(Tensor x, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int "
      "groups, "
      "Tensor?[] norm, float epsilon, Tensor? residual=None, str activation='identity') -> Tensor");
  register_inner<ConvolveOp, kernel, check>(m);
  m.def("_max_pool(Tensor x, int[] taps, int[] stride, int[] padding, int[] dilation) -> Tensor");
  register_inner<MaxPoolOp, pool_kernel, check_pool>(m);
}

}  // namespace mxops::hybridize::convolution
