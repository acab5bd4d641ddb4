#include "kernel/search.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/where.h>

#include "ops/common.h"
#include "runtime/autograd.h"

namespace mxops::ops::search {
namespace {

using Found = std::tuple<Tensor, Tensor>;

Metric parse_metric(std::string_view name) {
  MXOPS_CHECK(name == "dot" || name == "cosine" || name == "l2", SearchOp::kName,
              "expected metric to be 'dot', 'cosine' or 'l2', got '", name, "'");
  return name == "dot" ? Metric::dot : name == "cosine" ? Metric::cosine : Metric::l2;
}

// Returns the shape of the results.
at::DimVector check(const Tensor& queries, const Tensor& corpus, int64_t k) {
  const char* op = SearchOp::kName;
  check_float(op, "queries", queries);
  check_float(op, "corpus", corpus);
  check_same_device(op, "queries and corpus", queries, corpus);
  if ((queries.scalar_type() == at::kDouble) != (corpus.scalar_type() == at::kDouble))
    check_same_dtype(op, "queries and corpus", queries, corpus);
  MXOPS_CHECK(corpus.dim() == 2 && queries.dim() > 0 && queries.size(-1) == corpus.size(1), op,
              "expected queries of shape [..., D] and a corpus of shape [N, D], got ", queries.sizes(),
              " and ", corpus.sizes());
  MXOPS_CHECK(0 <= k && k <= corpus.size(0), op, "expected k in [0, ", corpus.size(0),
              "], the rows of the corpus, got ", k);
  at::DimVector shape(queries.sizes());
  shape.back() = k;
  return shape;
}

at::ScalarType values_type(const Tensor& queries, const Tensor& corpus) {
  return c10::promoteTypes(queries.scalar_type(), corpus.scalar_type());
}

Tensor norms(const Tensor& x) { return at::linalg_vector_norm(x, 2, -1, true); }

Found search_composite(const Tensor& queries, const Tensor& corpus, c10::SymInt k, std::string_view name) {
  check(queries, corpus, k.guard_int(__FILE__, __LINE__));
  parse_metric(name);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return SearchOp::formula(queries, corpus, std::move(k), name);
}

Found search_kernel(const Tensor& queries, const Tensor& corpus, c10::SymInt sym_k, std::string_view name) {
  const int64_t k = sym_k.expect_int();
  const at::DimVector shape = check(queries, corpus, k);
  const Metric metric = parse_metric(name);
  const SerialAfterFork serial;
  if (k == 0 || queries.numel() == 0) return search_composite(queries, corpus, k, name);
  const Tensor wide = widened(queries).contiguous(),
               rows = corpus.stride(1) == 1 ? corpus : corpus.contiguous();
  const Tensor values = new_result(at::kCPU, shape, wide.scalar_type());
  const Tensor indices = new_result(at::kCPU, shape, at::kLong);
  cpu::launch(Search{kernel_dtype(rows.scalar_type()), metric, values.numel() / k, rows.size(0), rows.size(1),
                     k, wide.const_data_ptr(), rows.const_data_ptr(), rows.stride(0),
                     values.mutable_data_ptr(), indices.mutable_data_ptr<int64_t>()});
  return {values.to(values_type(queries, corpus)), indices};
}

Tensor rows_at(const Tensor& corpus, const Tensor& indices) { return widened(corpus.index({indices})); }

// Of each score by its query and by its row, both of shape [..., k, D] or ready to be broadcast to it.
std::array<Tensor, 2> slopes(const Tensor& queries, const Tensor& corpus, const Tensor& indices,
                             Metric metric) {
  const Tensor query = widened(queries).unsqueeze(-2), row = rows_at(corpus, indices);
  if (metric == Metric::dot) return {row, query};
  if (metric == Metric::l2) {
    const Tensor difference = query.sub(row), distance = norms(difference);
    const Tensor direction = difference.div(at::where(distance.eq(0), 1, distance));
    return {direction, direction.neg()};
  }
  const Tensor query_norm = norms(query).clamp_min(Search::kLeastNorm),
               row_norm = norms(row).clamp_min(Search::kLeastNorm);
  const Tensor u = query.div(query_norm), v = row.div(row_norm), cosine = u.mul(v).sum(-1, true);
  return {v.sub(cosine.mul(u)).div(query_norm), u.sub(cosine.mul(v)).div(row_norm)};
}

Gradients rule(const Backward& backward) {
  const Tensor &queries = backward.saved[0], &corpus = backward.saved[1], &indices = backward.saved[2];
  const auto [by_query, by_row] = slopes(queries, corpus, indices, Metric(backward.constants[0].toInt()));
  const Tensor grad = widened(backward.grad).unsqueeze(-1);
  Gradients gradients(2);
  if (backward.wanted[0]) gradients[0] = grad.mul(by_query).sum(-2).to(queries.scalar_type());
  if (backward.wanted[1]) {
    const Tensor terms = grad.mul(by_row).reshape_symint({indices.sym_numel(), corpus.sym_size(1)});
    gradients[1] = terms.new_zeros_symint(corpus.sym_sizes())
                       .index_add(0, indices.flatten(), terms)
                       .to(corpus.scalar_type());
  }
  return gradients;
}

Found search_autograd(c10::DispatchKeySet keys, const Tensor& queries, const Tensor& corpus, c10::SymInt k,
                      std::string_view name) {
  Found found = SearchOp::below_autograd(keys, queries, corpus, std::move(k), name);
  if (!is_differentiated(queries, corpus)) return found;
  const Tensor &values = std::get<0>(found), &indices = std::get<1>(found);
  const Metric metric = parse_metric(name);
  differentiate(
      values, {"SearchBackward", rule, {queries, corpus}, {queries, corpus, indices}, {int64_t(metric)}},
      [&] {
        const auto [by_query, by_row] = slopes(primal(queries), primal(corpus), indices, metric);
        const Tensor terms =
            add_defined(has_tangent(queries) ? by_query.mul(tangent(queries).unsqueeze(-2)) : Tensor(),
                        has_tangent(corpus) ? by_row.mul(rows_at(tangent(corpus), indices)) : Tensor());
        return terms.sum(-1).to(values.scalar_type());
      });
  return found;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "search(Tensor queries, Tensor corpus, SymInt k, str metric='dot') -> (Tensor values, Tensor indices)",
      kTags);
  register_kernels<search_kernel, search_composite, search_autograd, Devices::cpu>(m, SearchOp::kName);
}

}  // namespace mxops::ops::search
