#pragma once

#include "core/types.h"
#include "kernel/declare.h"

namespace mxops {

// The pattern of a CSR matrix. Kernels check it before they follow it, and throw MalformedCsr.
struct CsrPattern {
  DType index_type;
  int64_t rows, columns, entries;
  const void* crow;
  const void* col;
};

struct MalformedCsr {};

// A matrix whose rows are contiguous and `pitch` elements apart. A pitch of 0 repeats one row.
struct DenseRows {
  const void* data;
  int64_t pitch;
};

// out = A b, or its transpose times b. `out` is contiguous and has the accumulator type.
struct CsrProduct {
  DType dtype;
  CsrPattern pattern;
  const void* values;
  DenseRows b;
  int64_t width;
  void* out;
};
struct CsrDot : CsrProduct {};
struct CsrTransposedDot : CsrProduct {};
MXOPS_DECLARE_KERNEL(CsrDot);
MXOPS_DECLARE_KERNEL(CsrTransposedDot);

// The largest or smallest term of each sum in A b, and its entry: the first of equals, or the last NaN. The
// indices are int64, and there are fewer than 2^31 entries. Empty rows are not written.
struct CsrExtreme {
  DType dtype;
  bool largest;
  CsrPattern pattern;
  const void *values, *b;  // contiguous, as the results are
  int64_t width;
  void* out;
  int64_t* winners;  // may be null
};
MXOPS_DECLARE_CPU_KERNEL(CsrExtreme);

// out[e] = dot(left[row of e], right[column of e]) for each stored entry e, in the accumulator type.
struct CsrSampledDot {
  DType dtype;
  CsrPattern pattern;
  DenseRows left, right;
  int64_t width;
  void* out;
};
MXOPS_DECLARE_KERNEL(CsrSampledDot);

}  // namespace mxops
