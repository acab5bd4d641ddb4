// The DDP hook's passes over a bucket of gradients, for exact values and the 2-bit codes. Each reads and
// writes its memory once.
#pragma once

#include <span>

#include "core/exchange.h"
#include "kernel/declare.h"

namespace mxops {

using core::Code;

// A run of one parameter's values, and its place in a message. There its blocks are followed by a bit for
// each row that it touches, which is clear if the row's gradient is zero.
struct Segment {
  int64_t bucket_offset, count, message_offset;
  bool exact;              // sent as they are, and not as blocks
  float* residual;         // of the run's first value; only for encoding blocks
  int64_t row_length = 0;  // 0 if there are no bits for rows
  int64_t first = 0;       // in the parameter

  MXOPS_INLINE int64_t blocks() const { return ceil_div(count, core::kBlockValues); }
  MXOPS_INLINE int64_t lead() const { return first % row_length; }
  MXOPS_INLINE int64_t rows() const { return row_length ? ceil_div(lead() + count, row_length) : 0; }
  MXOPS_INLINE int64_t block_offset(int64_t index) const {
    return message_offset + index * sizeof(core::Block);
  }
  MXOPS_INLINE int64_t rows_offset() const { return block_offset(blocks()); }
};

// Messages with the same layout, `pitch` bytes apart.
struct Messages {
  const uint8_t* data;
  int64_t count, pitch;

  template <class Element>
  MXOPS_INLINE const Element* at(int64_t which, int64_t offset) const {
    return reinterpret_cast<const Element*>(data + which * pitch + offset);
  }
};

// What the passes report. It lies in the device's memory, so that no pass makes the host wait.
struct ExchangeStatus {
  unsigned long long values_sent;  // grows by the threshold code's count of values other than 0
  unsigned long long non_finite;   // set if a mean is not finite, and never cleared
};

struct Coding {
  Code code;
  float threshold = 0;
  // A block's residual is dropped if it exceeds this many times both the new gradient and the threshold.
  float reach = INFINITY;
  const float* loss_scale = nullptr;  // on the device; residuals and the threshold are free of it

  // After a long run of overflows, the scale itself can leave float32's range.
  MXOPS_INLINE float usable_scale() const {
    return loss_scale && *loss_scale >= 0x1p-126f && *loss_scale < INFINITY ? *loss_scale : 1;
  }
  MXOPS_INLINE bool is_stale(float largest_held, float largest_fresh, float scale) const {
    return largest_held * scale >
           reach * (largest_fresh > threshold * scale ? largest_fresh : threshold * scale);
  }
};

// Encodes gradient + what the other ranks sent. It adds a share of the residual, and leaves its
// error there. Exact segments are summed and divided at once, since they travel in the gradient's own type.
struct ExchangeEncode {
  DType dtype;
  std::span<const Segment> segments;
  const void* bucket;
  Messages received;
  uint8_t* message;
  Coding coding;
  int64_t divisor;
  ExchangeStatus* status;
  // If given, the message is also decoded into this bucket, while the gradients are still in the cache.
  void* mean = nullptr;
};
MXOPS_DECLARE_KERNEL(ExchangeEncode);

// Writes the sum of `own` and the messages over `divisor`. A lone exact segment is a mean already.
struct ExchangeDecode {
  DType dtype;
  std::span<const Segment> segments;
  Messages received;
  void* bucket;
  Code code;
  int64_t divisor;
  ExchangeStatus* status;
  const void* own = nullptr;  // laid out like the bucket

  MXOPS_INLINE int64_t exact_divisor() const { return own || received.count > 1 ? divisor : 1; }
};
MXOPS_DECLARE_KERNEL(ExchangeDecode);

}  // namespace mxops
