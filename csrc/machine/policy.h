// Which kernel a call gets, from its operator, dtype and shape and from the machine. Nothing here is timed at
// run time, so results repeat. What a kernel cannot do at all is for its caller to check.
#pragma once

#include "kernel/convolution.h"
#include "kernel/product.h"

namespace mxops {

// Why a call is left to torch, in the words of `mxops run --report`. Null if it is not.
using Objection = const char*;

namespace policy {

// For tests: every call that a kernel of ours can take goes to it.
inline bool always = false;

// Ours or torch's.

struct ProductShape {
  int64_t batch, rows, columns, depth;
};
Objection product(DType dtype, ProductShape shape);
// For a layer of a hybridized model, whose epilogue saves torch's further passes.
Objection fused_layer(DType dtype, int64_t rows);
Objection zero_lines(ProductShape shape);
// Without dropout. With it, torch has no fused kernel, and ours always wins.
Objection attention(DType dtype, int64_t queries);
Objection attention_backward(DType dtype);
Objection pointwise(int64_t elements);
// `run` is how many elements in a row need no new offset into either operand.
Objection broadcast(int64_t elements, int element_bytes, int64_t run);
Objection sort(int64_t length);
Objection multinomial(int64_t categories, int64_t samples);
// Each of `batch` tables has `entries` rows of `width` elements moved.
Objection gather(int64_t batch, int64_t entries, int64_t width);
Objection scatter(int64_t table_rows, int64_t entries, int64_t width);

// Which of ours, and how it is tuned.

Product::Method product_method(ProductShape shape);
// For one group of channels.
Convolution::Method convolution_method(const Images& x, int64_t filters);
// Of an operand that is to stay in the second cache while the other passes over it.
int64_t resident_block_bytes();
// Whether a result is large enough to be written past the cache.
bool streams_result(int64_t bytes);
bool streams_softmax_gradient(int64_t bytes);
bool softmax_backward_fetches_ahead();
// The most rows, `pitch` bytes apart, that a softmax along them reads in place.
int64_t softmax_rows_in_place(int64_t pitch);
bool broadcast_fetches_ahead(int64_t elements);
// Whether misses of the second cache cost about as much as going to memory.
bool has_slow_shared_cache();

}  // namespace policy
}  // namespace mxops
