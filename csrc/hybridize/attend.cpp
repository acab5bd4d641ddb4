// Attention for inference. Its result is (batch, queries, heads, features), as the next layer takes it.
#include <ATen/ops/scaled_dot_product_attention.h>

#include "cpu/parallel.h"
#include "hybridize/views.h"
#include "ops/attention_launch.h"
#include "ops/common.h"

namespace mxops::hybridize::attend {
namespace {

using ops::attention::Inputs;
using AttendOp = Op<"_attend", Tensor(const Tensor&, const Tensor&, const Tensor&, const OptionalTensor&,
                                      bool, double, const OptionalTensor&)>;

void check(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask, bool,
           double, const OptionalTensor& spans) {
  const char* op = AttendOp::kName;
  check_narrow_float(op, "query", query);
  MXOPS_CHECK(query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && (!mask || mask->dim() == 4), op,
              "expected query, key, value and mask to have four axes");
  MXOPS_CHECK(!spans || (spans->scalar_type() == at::kLong && spans->dim() == 2 && spans->size(1) == 2 &&
                         query.size(0) == 1 && key.size(2) == query.size(2)),
              op, "expected int64 spans of shape [n, 2], and one sequence that holds them all");
}

void attend_into(const Inputs& inputs, const Tensor& result) {
  const Tensor& query = inputs.query;
  if (inputs.are_valid() && !policy::attention(kernel_dtype(query.scalar_type()), query.size(2)))
    return void(ops::attention::launch_forward(inputs, result));
  result.copy_(at::scaled_dot_product_attention(
      query, inputs.key, inputs.value, inputs.mask.defined() ? OptionalTensor(inputs.mask) : std::nullopt, 0,
      inputs.causal, inputs.scale, inputs.key.size(1) != query.size(1)));
}

// The tokens of several sequences lie end to end. A span has one's first position in the mask, and its
// length.
void attend_within(const Tensor& spans, const Inputs& all, const Tensor& result) {
  const auto table = spans.accessor<const int64_t, 2>();
  std::vector<std::pair<Inputs, Tensor>> jobs;
  int64_t next = 0;
  for (int64_t i = 0; i < spans.size(0); next += table[i++][1]) {
    const auto own = [&](const Tensor& x) { return x.narrow(2, next, table[i][1]); };
    Tensor mask = all.mask;
    for (int d = 2; mask.defined() && d < 4; ++d)
      mask = mask.size(d) > 1 ? mask.narrow(d, table[i][0], table[i][1]) : mask;
    if (mask.defined() && mask.size(0) > 1) mask = mask.narrow(0, i, 1);
    if (table[i][1])
      jobs.push_back(
          {{own(all.query), own(all.key), own(all.value), mask, all.causal, all.scale}, own(result)});
  }
  MXOPS_CHECK(next == result.size(2), AttendOp::kName, "expected spans of ", result.size(2), " tokens, got ",
              next);
  const int64_t count = jobs.size();
  const bool by_ours = !policy::attention(kernel_dtype(all.query.scalar_type()), next) &&
                       std::ranges::all_of(jobs, [](const auto& job) { return job.first.are_valid(); });
  cpu::parallel_jobs(count, by_ours && count >= 4 * cpu::max_threads() ? 1 : count, [&](auto next_job) {
    for (int64_t job; next_job(job);) attend_into(jobs[job].first, jobs[job].second);
  });
}

Tensor kernel(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
              bool causal, double scale, const OptionalTensor& spans) {
  check(query, key, value, mask, causal, scale, spans);
  const SerialAfterFork serial;
  const int64_t batch = query.size(0), heads = query.size(1), length = query.size(2),
                features = value.size(3);
  const Tensor result = new_result(at::kCPU, {batch, length, heads, features}, query.scalar_type());
  const Tensor by_head = restrided(result, {batch, heads, length, features},
                                   {result.stride(0), result.stride(2), result.stride(1), 1});
  const Inputs inputs{query, key, value, mask.value_or(Tensor()), causal, scale};
  spans ? attend_within(*spans, inputs, by_head) : attend_into(inputs, by_head);
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "_attend(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float scale, Tensor? "
      "spans=None) "
      "-> Tensor");
  register_inner<AttendOp, kernel, check>(m);
}

}  // namespace mxops::hybridize::attend
