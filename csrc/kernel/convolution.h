// Filters over float32 images that lie channels-last. No size is 0.
#pragma once

#include "kernel/pointwise.h"

namespace mxops {

// One axis of a sliding window.
struct Window {
  int64_t inputs, taps = 1, stride = 1, padding = 0, dilation = 1;

  MXOPS_INLINE int64_t padded() const { return inputs + 2 * padding; }
  MXOPS_INLINE int64_t span() const { return dilation * (taps - 1) + 1; }
  MXOPS_INLINE int64_t outputs() const { return (padded() - span()) / stride + 1; }
  // It may lie in the padding.
  MXOPS_INLINE int64_t input(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - padding;
  }
  MXOPS_INLINE bool holds(int64_t input) const { return uint64_t(input) < uint64_t(inputs); }
};

struct Images {
  const float* data;
  int64_t batch, channels;
  Window down, across;

  MXOPS_INLINE int64_t taps() const { return down.taps * across.taps; }
  MXOPS_INLINE int64_t outputs() const { return batch * down.outputs() * across.outputs(); }
  MXOPS_INLINE const float* at(int64_t image, int64_t y, int64_t x) const {
    return data + ((image * down.inputs + y) * across.inputs + x) * channels;
  }
};

// activation(scale sum + shift + residual) gate. The weights are read as they lie, on every call.
struct Convolution {
  // `winograd` takes 3x3 taps with a stride and a dilation of 1, and `depthwise` a filter for each channel.
  enum class Method { direct, winograd, depthwise };

  Method method;
  Images x;
  int64_t filters;
  const float* weights;  // [filters, channels, taps], or with `channels_last` [filters, taps, channels]
  bool channels_last;
  const float *scale, *shift;    // one for each filter, or null
  const float *residual, *gate;  // laid out as the result, or null. Only `direct` takes a gate.
  Function activation;
  float* result;
};
MXOPS_DECLARE_CPU_KERNEL(Convolution);

// NaN is the largest.
struct MaxPool {
  Images x;
  float* result;
};
MXOPS_DECLARE_CPU_KERNEL(MaxPool);

}  // namespace mxops
