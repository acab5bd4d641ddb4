// One matrix of gradients in and out of the DDP hook's 4-bit code. Every processor gives the same bytes.
#pragma once

#include "core/scaled_code.h"
#include "kernel/exchange.h"

namespace mxops {

// Its message holds the blocks, a byte for each row, and one for each column. No size is 0.
struct ScaledMatrix {
  // A column is summed in bands of rows, and then over the bands, so that threads do not change the order.
  static constexpr int kBandRows = 64;

  int64_t rows, columns;

  MXOPS_INLINE int64_t count() const { return rows * columns; }
  MXOPS_INLINE int64_t blocks() const { return ceil_div(count(), core::kBlockValues); }
  // One large column decides the rows' first factors, by chance. Each further round takes most of that out.
  MXOPS_INLINE int rounds() const { return columns == 1 ? 1 : columns < 32 ? 4 : 2; }
  MXOPS_INLINE int64_t bands() const { return ceil_div(rows, kBandRows); }
  MXOPS_INLINE int64_t rows_offset() const { return blocks() * sizeof(core::ScaledBlock); }
  MXOPS_INLINE int64_t columns_offset() const { return rows_offset() + rows; }
  MXOPS_INLINE int64_t bytes() const { return columns_offset() + columns; }
};

struct ScaledEncode {
  DType dtype;
  ScaledMatrix matrix;
  const void* values;
  uint32_t seed;
  uint8_t* message;
};
MXOPS_DECLARE_KERNEL(ScaledEncode);

// Writes the sum of `own`, if it is given, and of the messages, over `divisor`. The result may be `own`.
struct ScaledDecode {
  DType dtype;
  ScaledMatrix matrix;
  Messages received;
  const void* own;
  int64_t divisor;
  void* result;
};
MXOPS_DECLARE_KERNEL(ScaledDecode);

}  // namespace mxops
