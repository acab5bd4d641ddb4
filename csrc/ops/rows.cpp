#include "ops/rows.h"

#include "cpu/parallel.h"
#include "ops/common.h"

namespace mxops::ops::rows {
namespace {

void check_index(const char* op, const Tensor& table, const Tensor& index) {
  check_strided(op, "table", table);
  check_strided(op, "index", index);
  MXOPS_CHECK(table.dim() == 2 && index.dim() == 1 && index.scalar_type() == at::kLong, op,
              "expected a matrix and a vector of int64, got ", table.sizes(), " and ", dtype_name(index), " ",
              index.sizes());
  MXOPS_CHECK(!index.is_cpu() || is_within(index.contiguous(), table.size(0)), op, "expected indices in [0, ",
              table.size(0), ")");
}

void check_gather(const Tensor& table, const Tensor& index) { check_index(GatherOp::kName, table, index); }

Tensor gather_kernel(const Tensor& table, const Tensor& index) {
  check_gather(table, index);
  return gather(table, table.size(1), index.contiguous(), {index.size(0), table.size(1)});
}

Reduction check_scatter(const Tensor& table, const Tensor& index, const Tensor& source, std::string_view name,
                        bool /*includes_table*/) {
  const char* op = ScatterOp::kName;
  check_index(op, table, index);
  check_float(op, "source", source);
  check_same_dtype(op, "table and source", table, source);
  MXOPS_CHECK(
      source.sizes().equals({index.size(0), table.size(1)}) && index.size(0) <= ScatterRows::kMostEntries, op,
      "expected a row of ", table.size(1), " for each of fewer than 2^31 indices, got the shape ",
      source.sizes());
  const auto reduction = reduction_called(name);
  MXOPS_CHECK(reduction, op, "expected sum, mean, amax or amin, got '", name, "'");
  return *reduction;
}

Tensor scatter_kernel(const Tensor& table, const Tensor& index, const Tensor& source, std::string_view name,
                      bool includes_table) {
  const Reduction reduction = check_scatter(table, index, source, name, includes_table);
  const SerialAfterFork serial;
  const Tensor target = table.clone(at::MemoryFormat::Contiguous);
  if (source.numel()) scatter(target, table.size(1), index.contiguous(), source, reduction, includes_table);
  return target;
}

}  // namespace

std::optional<Reduction> reduction_called(std::string_view name) {
  if (name == "sum") return Reduction::sum;
  if (name == "mean") return Reduction::mean;
  if (name == "amax" || name == "max") return Reduction::max;
  return name == "amin" || name == "min" ? std::optional(Reduction::min) : std::nullopt;
}

bool is_within(const Tensor& index, int64_t rows) {
  std::atomic<bool> is_bad = false;
  const int64_t* all = index.const_data_ptr<int64_t>();
  cpu::parallel_for(index.numel(), 1 << 15, [&](int64_t begin, int64_t end) {
    uint64_t signs = 0;
#pragma omp simd reduction(| : signs)
    for (int64_t e = begin; e < end; ++e) signs |= all[e] | (uint64_t(rows) - 1 - all[e]);
    if (signs >> 63) is_bad = true;
  });
  return !is_bad;
}

Tensor gather(const Tensor& table, int64_t width, const Tensor& index, at::IntArrayRef result_shape) {
  const SerialAfterFork serial;
  const Tensor result = new_result(at::kCPU, result_shape, table.scalar_type());
  if (result.numel()) {
    cpu::launch(GatherRows{index.const_data_ptr<int64_t>(), index.numel(), width * table.element_size(),
                           table.contiguous().const_data_ptr(), result.mutable_data_ptr(),
                           should_bypass_cache(result)});
  }
  return result;
}

void scatter(const Tensor& target, int64_t width, const Tensor& index, const Tensor& source,
             Reduction reduction, bool includes_target) {
  cpu::launch(ScatterRows{kernel_dtype(target.scalar_type()), reduction, includes_target,
                          index.const_data_ptr<int64_t>(), index.numel(), target.numel() / width, width,
                          source.contiguous().const_data_ptr(), target.mutable_data_ptr()});
}

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_gather_rows(Tensor table, Tensor index) -> Tensor");
  register_inner<GatherOp, gather_kernel, check_gather>(m);
  m.def(
      "_scatter_rows(Tensor table, Tensor index, Tensor source, str reduce, bool includes_table) -> Tensor");
  register_inner<ScatterOp, scatter_kernel, check_scatter>(m);
}

}  // namespace mxops::ops::rows
