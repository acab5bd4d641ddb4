#pragma once

#include "kernel/declare.h"

namespace mxops {

enum class Metric { dot, cosine, l2 };

// For each query, the `k` best rows of the corpus, best first. Ties go to the lower index. No size is 0.
struct Search {
  static constexpr double kLeastNorm = 1e-12;  // of a cosine's factors, as in torch's normalize

  DType dtype;  // of the corpus; queries and values have its accumulator type
  Metric metric;
  int64_t queries, rows, depth, k;
  const void* query;  // contiguous
  const void* corpus;
  int64_t pitch;  // between its rows, each of which is contiguous
  void* values;
  int64_t* indices;
};
MXOPS_DECLARE_CPU_KERNEL(Search);

}  // namespace mxops
