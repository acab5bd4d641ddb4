// An unstable sort along the last axis, which orders ties as torch's does.
#include "kernel/sort.h"

#include "ops/common.h"

namespace mxops::ops::sort {
namespace {

void check(const Tensor& x, bool /*descending*/) {
  check_float(SortOp::kName, "x", x);
  MXOPS_CHECK(x.dim() > 0 && x.size(-1) <= Sort::kLongest, SortOp::kName,
              "expected rows shorter than 2^31, got the shape ", x.sizes());
}

std::tuple<Tensor, Tensor> kernel(const Tensor& x, bool descending) {
  check(x, descending);
  const SerialAfterFork serial;
  const Tensor values = new_result(at::kCPU, x.sizes(), x.scalar_type()),
               indices = new_result(at::kCPU, x.sizes(), at::kLong);
  if (x.numel()) {
    cpu::launch(Sort{kernel_dtype(x.scalar_type()), x.numel() / x.size(-1), x.size(-1), descending,
                     x.contiguous().const_data_ptr(), values.mutable_data_ptr(),
                     indices.mutable_data_ptr<int64_t>()});
  }
  return {values, indices};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def("_sort(Tensor x, bool descending) -> (Tensor values, Tensor indices)");
  register_inner<SortOp, kernel, check>(m);
}

}  // namespace mxops::ops::sort
