#include "machine/policy.h"

#include <algorithm>

#include "machine/machine.h"

namespace mxops::policy {
namespace {

// torch's MKL and oneDNN run their slower code there.
bool is_amd() { return machine.maker == "AuthenticAMD"; }

// One core of a Xeon gets little more from the shared cache than from memory.
bool is_xeon() { return machine.maker == "GenuineIntel" && machine.has_avx512; }

bool has_wide_vectors() { return cpu::Isa::avx2 <= machine.isa && machine.isa <= cpu::Isa::avx512_bf16; }

bool wins_large_products(DType dtype) {
  if (dtype == DType::float32) return has_wide_vectors() && is_amd();
  return !(dtype == DType::bfloat16 ? machine.multiplies_bfloat16 : machine.multiplies_float16);
}

constexpr Objection kNoGain = "torch is as fast on this processor", kTooSmall = "too small";

struct Need {
  bool is_met;
  Objection otherwise;
};

Objection needs(std::initializer_list<Need> all) {
  for (const Need& need : all) {
    if (!need.is_met && !always) return need.otherwise;
  }
  return nullptr;
}

}  // namespace

Objection product(DType dtype, ProductShape shape) {
  const auto [batch, rows, columns, depth] = shape;
  const auto [few, many] = std::minmax(rows, columns);
  const bool wins_large = wins_large_products(dtype);
  if (dtype != DType::float32 && wins_large) return needs({{many >= 4 && many * depth >= 32, kTooSmall}});
  // Against a tuned library, short sums do not repay the step from sums to the result.
  const bool has_long_sums = many >= 128 && depth >= (rows == few ? 64 : 256);
  if (product_method(shape) == Product::Method::thin) {
    return needs({{has_wide_vectors(), kNoGain},
                  {has_long_sums && (wins_large || many * depth >= 1 << 16), kTooSmall}});
  }
  const bool is_large = depth >= 32 && few >= 32 && batch * rows * depth >= (1 << 22) / columns;
  return needs({{wins_large, kNoGain}, {has_long_sums || is_large, kTooSmall}});
}

Objection fused_layer(DType dtype, int64_t rows) {
  const bool wins = dtype == DType::float32 ? has_wide_vectors()
                                            : wins_large_products(dtype) || (rows <= 4 && has_wide_vectors());
  return needs({{wins, kNoGain}});
}

Objection zero_lines(ProductShape shape) {
  return needs({{std::min({shape.rows, shape.columns, shape.depth}) >= 64, kTooSmall}});
}

Objection attention(DType dtype, int64_t queries) {
  return needs({{wins_large_products(dtype) || (queries == 1 && has_wide_vectors()), kNoGain}});
}

Objection attention_backward(DType dtype) { return needs({{wins_large_products(dtype), kNoGain}}); }

Objection pointwise(int64_t elements) {
  return needs({{is_amd() && has_wide_vectors(), kNoGain}, {elements >= 1024, kTooSmall}});
}

// Along long rows torch runs at the speed of memory, until a result is so large that its pages are fresh.
Objection broadcast(int64_t elements, int element_bytes, int64_t run) {
  return needs({{elements >= 4096, kTooSmall},
                {run < 128 || elements * element_bytes >= 32 << 20, "long rows, on which torch is as fast"}});
}

Objection sort(int64_t length) { return needs({{length >= 256, "short rows"}}); }

Objection multinomial(int64_t categories, int64_t samples) {
  return needs({{categories >= 256, "few categories"}, {samples <= 64, "many samples"}});
}

// A batch needs an index made for each of its rows.
Objection gather(int64_t batch, int64_t entries, int64_t width) {
  return needs({{double(batch) * entries * width >= 1024, kTooSmall},
                {batch == 1 || width >= 8, "single elements, not whole rows"}});
}

// Our kernel visits every row of the table.
Objection scatter(int64_t table_rows, int64_t entries, int64_t width) {
  return needs({{table_rows / std::max<int64_t>(2, width / 4) <= entries, "few of the rows are touched"}});
}

Product::Method product_method(ProductShape shape) {
  return std::min(shape.rows, shape.columns) <= Product::kThin ? Product::Method::thin
                                                               : Product::Method::blocked;
}

// Winograd's transforms are repaid by enough channels, and that of the weights by enough pixels. The batch
// has no say, so that an image's result does not depend on it.
Convolution::Method convolution_method(const Images& x, int64_t filters) {
  const auto suits = [](Window w) {
    return w.taps == 3 && w.stride == 1 && w.dilation == 1 && w.outputs() >= 6;
  };
  const bool wins = suits(x.down) && suits(x.across) && std::min(x.channels, filters) >= 16;
  return wins ? Convolution::Method::winograd : Convolution::Method::direct;
}

// Some processors list a cache that many cores share.
int64_t resident_block_bytes() { return std::clamp<int64_t>(machine.second_cache / 2, 1 << 17, 1 << 19); }

bool streams_result(int64_t bytes) { return bytes >= (is_xeon() ? 8 << 20 : 16 << 20); }

// Three tensors share the cache, beside what forward left there. It has not been timed on a Xeon.
bool streams_softmax_gradient(int64_t bytes) { return is_amd() && streams_result(3 * bytes); }

bool softmax_backward_fetches_ahead() { return !is_amd(); }  // which is faster left to its own prefetcher

// Many rows at once evict each other, sooner if they lie whole pages apart. On a Xeon, copying costs more.
int64_t softmax_rows_in_place(int64_t pitch) { return is_xeon() ? 32 : pitch % 4096 ? 16 : 8; }

bool broadcast_fetches_ahead(int64_t elements) { return elements >= 1 << 17 && is_xeon(); }

bool has_slow_shared_cache() { return is_xeon(); }

}  // namespace mxops::policy
