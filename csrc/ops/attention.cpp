// `attention` checks its arguments, brings them to four axes, draws a seed and calls the fused operator.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/attention_fused.h"
#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::attention {
namespace {

constexpr const char* kOp = AttentionOp::kName;

void check(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask, double p,
           bool grouped) {
  for (const auto& [name, x] : {std::pair{"query", &query}, {"key", &key}, {"value", &value}}) {
    check_float(kOp, name, *x);
    MXOPS_CHECK(x->dim() >= 2 + grouped, kOp, "expected ", name, " to have the axes (..., ",
                grouped ? "heads, " : "", "length, features), got shape ", x->sym_sizes());
    check_same_dtype(kOp, "query, key and value", query, *x);
    check_same_device(kOp, "query, key and value", query, *x);
  }
  MXOPS_CHECK(query.sym_size(-1) == key.sym_size(-1), kOp,
              "expected query and key to have the same number of features, got ", query.sym_size(-1), " and ",
              key.sym_size(-1));
  MXOPS_CHECK(key.sym_size(-2) == value.sym_size(-2), kOp, "expected key and value to have one length, got ",
              key.sym_size(-2), " and ", value.sym_size(-2));
  MXOPS_CHECK(0 <= p && p <= 1, kOp, "expected dropout_p in [0, 1], got ", p);
  for (const Tensor* x : {&key, &value}) {
    MXOPS_CHECK(!grouped || (x->sym_size(-3) > 0 && query.sym_size(-3) % x->sym_size(-3) == 0), kOp,
                "expected the heads of key and value to divide the ", query.sym_size(-3), " of query, got ",
                x->sym_size(-3));
  }
  if (!mask) return;
  check_strided(kOp, "attn_mask", *mask);
  check_same_device(kOp, "query and attn_mask", query, *mask);
  const at::ScalarType type = mask->scalar_type();
  MXOPS_CHECK(type == at::kBool || type == at::kFloat || type == query.scalar_type(), kOp,
              "expected attn_mask to be bool, float32 or of the query's dtype, got ", dtype_name(*mask));
}

// The axes before length and features, after broadcasting. The last of them counts the heads.
Shape leading_shape(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  Shape shape(std::max({query.dim(), key.dim(), value.dim()}) - 2, 1);
  for (const Tensor* x : {&query, &key, &value}) {
    for (int64_t d = grouped && x != &query ? -4 : -3; d >= -x->dim(); --d) {
      c10::SymInt& size = shape.end()[d + 2];
      if (size == 1) size = x->sym_size(d);
      MXOPS_CHECK(x->sym_size(d) == size || x->sym_size(d) == 1, kOp,
                  "expected the leading axes of query, key and value to broadcast",
                  d == -3 ? ", or enable_gqa=True" : "", ", got shapes ", query.sym_sizes(), ", ",
                  key.sym_sizes(), " and ", value.sym_sizes());
    }
  }
  return shape;
}

Shape followed_by(c10::SymIntArrayRef first, c10::SymIntArrayRef second) {
  Shape shape(first.begin(), first.end());
  shape.append(second.begin(), second.end());
  return shape;
}

Tensor with_rank(Tensor x, int64_t rank) {
  while (x.dim() < rank) x = x.unsqueeze(0);
  return x;
}

// With all the axes before the heads as one, of the shape `batch`.
Tensor four_axes(Tensor x, c10::SymIntArrayRef batch) {
  x = with_rank(x, std::max<int64_t>(batch.size(), 1) + 3);
  if (batch.empty()) return x;
  const Shape shape = followed_by(batch, x.sym_sizes().slice(batch.size()));
  return (x.sym_sizes() == c10::SymIntArrayRef(shape) ? x : x.expand_symint(shape)).flatten(0, -4);
}

Tensor with_heads(const Tensor& x, const c10::SymInt& heads) {
  return x.sym_size(1) == heads ? x : x.repeat_interleave_symint(heads / x.sym_size(1), 1);
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& attn_mask,
                 double p, bool causal, std::optional<double> scale, bool grouped) {
  check(query, key, value, attn_mask, p, grouped);
  const Shape leading = leading_shape(query, key, value, grouped);
  const Shape scores = followed_by(leading, {query.sym_size(-2), key.sym_size(-2)});
  MXOPS_CHECK(!attn_mask || at::is_expandable_to(attn_mask->sym_sizes(), scores), kOp,
              "expected attn_mask to broadcast to ", c10::SymIntArrayRef(scores), ", got shape ",
              attn_mask->sym_sizes());
  const SerialAfterFork serial;
  if (!query.is_cpu() || query.sym_numel() == 0 || key.sym_numel() == 0 || value.sym_numel() == 0) {
    if (!causal || !attn_mask)
      return at::scaled_dot_product_attention(query, key, value, attn_mask, p, causal, scale, grouped);
    // Some of torch's kernels refuse the two together.
    const Tensor later = query.new_ones_symint({query.sym_size(-2), key.sym_size(-2)}, at::kBool).triu(1);
    const Tensor both = attn_mask->scalar_type() == at::kBool ? attn_mask->logical_and(later.logical_not())
                                                              : attn_mask->masked_fill(later, -INFINITY);
    return at::scaled_dot_product_attention(query, key, value, both, p, false, scale, grouped);
  }
  const c10::SymIntArrayRef batch(leading.data(), leading.empty() ? 0 : leading.size() - 1);
  const c10::SymInt heads = leading.empty() ? 1 : leading.back();
  Tensor keys = four_axes(key, batch), values = four_axes(value, batch);
  if (keys.sym_size(1) != values.sym_size(1))
    keys = with_heads(keys, heads), values = with_heads(values, heads);
  OptionalTensor mask, seed;
  if (attn_mask) {
    mask = batch.size() > 1 && attn_mask->dim() > 3 ? four_axes(*attn_mask, batch) : with_rank(*attn_mask, 4);
    if (mask->scalar_type() == at::kFloat) mask = mask->to(accumulator_type(query.scalar_type()));
  }
  if (p > 0)
    seed = at::randint(std::numeric_limits<int64_t>::max(), {}, at::device(at::kCPU).dtype(at::kLong));
  const Tensor result = std::get<0>(
      FusedOp::call(with_heads(four_axes(query, batch), heads), keys, values, mask, seed, p, causal, scale));
  return batch.size() == 1
             ? result
             : at::_unsafe_view_symint(result, followed_by(leading, result.sym_sizes().slice(2)));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, float? scale=None, bool enable_gqa=False) -> Tensor",
      {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  register_composite<attention>(m, kOp);
}

}  // namespace mxops::ops::attention
