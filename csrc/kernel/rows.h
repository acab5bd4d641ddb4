// Whole rows, moved by an index. The caller has checked every index, and all arrays are contiguous.
#pragma once

#include "kernel/declare.h"

namespace mxops {

// result[e] = source[index[e]], for rows of any type.
struct GatherRows {
  const int64_t* index;
  int64_t entries, row_bytes;
  const void* source;
  void* result;
  bool bypasses_cache;
};
MXOPS_DECLARE_CPU_KERNEL(GatherRows);

enum class Reduction { sum, mean, max, min };

// Reduces source[e] into target[index[e]], in the accumulator type. Rows that get nothing stay as they are.
struct ScatterRows {
  static constexpr int64_t kMostEntries = INT32_MAX;

  DType dtype;
  Reduction reduction;
  bool includes_target;
  const int64_t* index;
  int64_t entries, rows, width;
  const void* source;
  void* target;
};
MXOPS_DECLARE_CPU_KERNEL(ScatterRows);

}  // namespace mxops
