#pragma once

#include "kernel/declare.h"

namespace mxops {

// A tensor of shape (batch, heads, length, features) whose features are contiguous.
struct Heads {
  void* data;
  int64_t batch_stride, head_stride, row_stride;

  template <class T>
  T* at(int64_t batch, int64_t head, int64_t row) const {
    return static_cast<T*>(data) + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// Of shape (batch, heads, queries, keys), with a stride of 0 where it is shared.
struct AttentionMask {
  enum class Kind { none, boolean, like_query, accumulator };

  Kind kind;
  Heads rows;
  int64_t key_stride;
};

// No size is 0, and `key_heads` divides `heads`.
struct Attention {
  DType dtype;
  int64_t batch, heads, key_heads, queries, keys, features, value_features;
  Heads query, key, value, result;
  AttentionMask mask;
  bool causal;
  double scale, dropout_p;
  uint64_t seed;
  // (batch, heads, queries, 2) in the accumulator type: what was taken off the scores, and the sum of their
  // exponentials. One logarithm would lose the sum beside a mask of -3e38.
  void* statistics;
  bool insists_on_tiles = false;

  // With so few queries, a tile's lanes would stay empty.
  bool goes_by_query() const { return queries <= 4 && dropout_p == 0 && !insists_on_tiles; }
  int64_t group() const { return heads / key_heads; }
};
MXOPS_DECLARE_CPU_KERNEL(Attention);

// Reads the result and the statistics of `forward`. A gradient whose data is null is not wanted.
struct AttentionBackward {
  Attention forward;
  Heads grad, grad_query, grad_key, grad_value;
  Heads grad_mask;  // zeroed, in the accumulator type; a row stride of 0 sums over the queries
};
MXOPS_DECLARE_CPU_KERNEL(AttentionBackward);

// Which weights dropout keeps, as (batch * heads, queries, keys).
struct AttentionKept {
  int64_t heads, queries, keys;
  double dropout_p;
  uint64_t seed;
  bool* kept;
};
MXOPS_DECLARE_CPU_KERNEL(AttentionKept);

}  // namespace mxops
