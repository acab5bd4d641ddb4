// Weights of 8 or 4 bits. docs/quantize.md describes the format, which is the same on every processor.
#pragma once

#include "kernel/product.h"

namespace mxops {

// A weight is centre + spread scale (code - zero). Each column has a centre and a spread, and each block of
// 32 in a row a scale. A panel interleaves 16 rows, four codes at a time, so that it is read in the order of
// memory. No size is 0.
struct QuantizedMatrix {
  static constexpr int kBlock = 32, kPanelRows = 16;

  int bits;
  int64_t rows, columns;
  uint8_t* codes;  // [panels, blocks, bits, 16, 4]. With four bits, the high halves are those 16 columns on.
  BFloat16* scales;          // [panels, blocks, 16]
  float *centres, *spreads;  // each [blocks * 32]

  MXOPS_INLINE int zero() const { return 1 << (bits - 1); }
  MXOPS_INLINE int64_t panels() const { return ceil_div(rows, kPanelRows); }
  MXOPS_INLINE int64_t blocks() const { return ceil_div(columns, kBlock); }
  // Of a row's first block. The next is `kPanelRows` scales on, and `bits * 4` times as many bytes.
  MXOPS_INLINE int64_t place(int64_t row) const { return row / kPanelRows * blocks() * kPanelRows; }
  MXOPS_INLINE BFloat16* scales_of(int64_t row) const { return scales + place(row) + row % kPanelRows; }
  MXOPS_INLINE uint8_t* codes_of(int64_t row) const {
    return codes + 4 * (place(row) * bits + row % kPanelRows);
  }
  // `first` starts a panel.
  MXOPS_INLINE QuantizedMatrix some_rows(int64_t first, int64_t count) const {
    return {bits, count, columns, codes_of(first), scales_of(first), centres, spreads};
  }
};

// From contiguous, finite weights that are not float64. Every processor gives the same bytes.
struct QuantizeMatrix {
  DType dtype;
  const void* weights;
  QuantizedMatrix result;
};
MXOPS_DECLARE_CPU_KERNEL(QuantizeMatrix);

// result[e] = matrix[index[e]]. The caller has checked the indices, and the type is not float64.
struct DequantizeRows {
  QuantizedMatrix matrix;
  const int64_t* index;
  int64_t entries;
  DType dtype;
  void* result;
};
MXOPS_DECLARE_CPU_KERNEL(DequantizeRows);

// The epilogue of x times the transposed weights, with x rounded to bytes in blocks. Both x and the result
// are contiguous and not float64. A row of the result depends on no other row, nor on the threads.
struct QuantizedProduct {
  DType dtype;
  int64_t rows, columns;  // of the result
  const void* x;
  QuantizedMatrix weights;
  Epilogue epilogue;
  void* result;
};
MXOPS_DECLARE_BYTE_KERNEL(QuantizedProduct);

}  // namespace mxops
