// The DDP hook's passes over a bucket of gradients. Each reads and writes its memory once.
#pragma once

#include <span>

#include "core/types.h"
#include "kernel/declare.h"

namespace mxops {

// A run of one parameter's values, and its place in a message.
struct Segment {
  int64_t bucket_offset, count, message_offset;
  bool exact;       // sent as they are, and not as blocks
  float* residual;  // of the run's first value; only for encoding blocks
};

// Messages with the same layout, `pitch` bytes apart.
struct Messages {
  const uint8_t* data;
  int64_t count, pitch;
};

// What the passes report. It lies in the device's memory, so that no pass makes the host wait.
struct ExchangeStatus {
  unsigned long long values_sent;  // grows by the threshold code's count of values other than 0
  unsigned long long non_finite;   // set if a mean is not finite, and never cleared
};

// Encodes gradient + a share of the residual + what the other ranks sent, and leaves the error in the
// residual. Exact segments are summed and divided at once, since they travel in the gradient's own type.
struct ExchangeEncode {
  DType dtype;
  std::span<const Segment> segments;
  const void* bucket;
  Messages received;
  uint8_t* message;
  float threshold;   // 0 for the adaptive code
  float loss_scale;  // of the gradients; residuals and the threshold are free of it
  int64_t divisor;
  ExchangeStatus* status;
  // If given, the message is also decoded into this bucket, while the gradients are still in the cache.
  void* mean = nullptr;
};
MXOPS_DECLARE_KERNEL(ExchangeEncode);

// Writes the sum of the messages' blocks over `divisor`. Exact segments are copied from the first message.
struct ExchangeDecode {
  DType dtype;
  std::span<const Segment> segments;
  Messages received;
  void* bucket;
  bool adaptive;
  int64_t divisor;
  ExchangeStatus* status;
};
MXOPS_DECLARE_KERNEL(ExchangeDecode);

}  // namespace mxops
