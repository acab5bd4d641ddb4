#include "ops/product.h"

#include <ATen/ExpandUtils.h>

#include "ops/common.h"
#include "ops/pointwise.h"
#include "runtime/plain.h"

namespace mxops::ops::product {
namespace {

Matrices matrices(const Tensor& x) {
  // The stride of an axis of size 1 is arbitrary, and must not pass for the contiguous one.
  const bool has_rows = x.size(-2) > 1, has_columns = x.size(-1) > 1;
  return {x.const_data_ptr(), x.dim() == 3 ? x.stride(0) : 0, has_rows ? x.stride(-2) : x.stride(-1) != 1,
          has_columns ? x.stride(-1) : x.stride(-2) != 1 || !has_rows};
}

Tensor readable(const Tensor& x) {
  const Matrices steps = matrices(x);
  return steps.row_stride == 1 || steps.column_stride == 1 ? x : x.contiguous();
}

policy::ProductShape shape_of(const Tensor& a, int64_t columns) {
  return {a.dim() == 3 ? a.size(0) : 1, a.size(-2), columns, a.size(-1)};
}

bool fit_together(const Tensor& a, const Tensor& b, const Tensor& bias) {
  return b.scalar_type() == a.scalar_type() && a.dim() == b.dim() && a.size(-1) == b.size(-2) &&
         (a.dim() == 2 || (a.dim() == 3 && a.size(0) == b.size(0))) &&
         (!bias.defined() ||
          (bias.scalar_type() == a.scalar_type() && at::is_expandable_to(bias.sizes(), result_shape(a, b))));
}

// `b` or `panels` is the right operand.
void launch_product(const Tensor& a, Matrices b, const float* panels, const Finish& finish,
                    const Tensor& result) {
  const Tensor left = readable(a);
  Epilogue epilogue{finish.alpha, finish.beta, {}, finish.activation};
  Tensor bias = finish.bias;
  if (bias.defined() && finish.beta != 0) {
    if (bias.dim() && bias.stride(-1) > 1) bias = bias.contiguous();
    const auto stride = [&](int64_t d) { return bias.dim() >= -d && bias.size(d) > 1 ? bias.stride(d) : 0; };
    epilogue.bias = {bias.const_data_ptr(), stride(-3), stride(-2), stride(-1)};
  }
  const policy::ProductShape shape = shape_of(a, result.size(-1));
  cpu::launch(Product{kernel_dtype(a.scalar_type()),
                      panels ? Product::Method::blocked : policy::product_method(shape), shape.batch,
                      shape.rows, shape.columns, shape.depth, matrices(left), b, epilogue,
                      result.mutable_data_ptr(), panels});
}

void check_matrices(const char* op, const char* name, const Tensor& x, int64_t most_axes) {
  check_narrow_float(op, name, x);
  MXOPS_CHECK(2 <= x.dim() && x.dim() <= most_axes && x.numel() > 0, op, "expected ", name,
              " to hold matrices with elements, got the shape ", x.sizes());
}

Finish check(const Tensor& a, const Tensor& b, const OptionalTensor& bias, double beta, double alpha,
             std::string_view activation) {
  const char* op = MultiplyOp::kName;
  check_matrices(op, "a", a, 3);
  check_matrices(op, "b", b, 3);
  MXOPS_CHECK(fit_together(a, b, bias.value_or(Tensor())), op,
              "expected a, b and bias of one dtype and of shapes that fit, got a ", a.sizes(), " and b ",
              b.sizes());
  return {bias.value_or(Tensor()), float(beta), float(alpha), pointwise::function_called(op, activation)};
}

Tensor kernel(const Tensor& a, const Tensor& b, const OptionalTensor& bias, double beta, double alpha,
              std::string_view activation) {
  const Finish finish = check(a, b, bias, beta, alpha, activation);
  const Tensor result = new_result(at::kCPU, result_shape(a, b), a.scalar_type());
  multiply(a, b, finish, result);
  return result;
}

// The shape of packed panels tells their layout, so they can be used under another instruction set.

int64_t panel_columns() {
  int64_t count;
  cpu::launch(PanelColumns{&count});
  return count;
}

void check_pack(const Tensor& b) { check_matrices(PackOp::kName, "b", b, 2); }

Tensor pack_kernel(const Tensor& b) {
  check_pack(b);
  const SerialAfterFork serial;
  const int64_t width = panel_columns();
  const Tensor source = readable(b),
               panels = new_result(at::kCPU, {ceil_div(b.size(1), width), b.size(0), width}, at::kFloat);
  cpu::launch(PackPanels{kernel_dtype(b.scalar_type()), b.size(0), b.size(1), matrices(source),
                         panels.mutable_data_ptr<float>()});
  return panels;
}

Finish check_packed(const Tensor& a, const Tensor& panels, int64_t columns, const OptionalTensor& bias,
                    std::string_view activation) {
  const char* op = PackedMultiplyOp::kName;
  check_matrices(op, "a", a, 2);
  check_strided(op, "panels", panels);
  MXOPS_CHECK(panels.scalar_type() == at::kFloat && panels.dim() == 3 && panels.size(1) == a.size(1) &&
                  0 < columns && columns <= panels.size(0) * panels.size(2),
              op, "expected the float32 panels of a ", a.size(1), " by ", columns, " matrix, got ",
              dtype_name(panels), " ", panels.sizes());
  MXOPS_CHECK(!bias || (bias->scalar_type() == a.scalar_type() &&
                        at::is_expandable_to(bias->sizes(), {a.size(0), columns})),
              op, "expected a bias of a's dtype that broadcasts to the result");
  return {.bias = bias.value_or(Tensor()), .activation = pointwise::function_called(op, activation)};
}

Tensor packed_kernel(const Tensor& a, const Tensor& panels, int64_t columns, const OptionalTensor& bias,
                     std::string_view activation) {
  const Finish finish = check_packed(a, panels, columns, bias, activation);
  const SerialAfterFork serial;
  const Tensor fitting = panels.size(2) == panel_columns() ? panels.contiguous()
                                                           : pack_kernel(panels.transpose(0, 1).flatten(1));
  const Tensor result = new_result(at::kCPU, {a.size(0), columns}, a.scalar_type());
  launch_product(a, {}, fitting.const_data_ptr<float>(), finish, result);
  return result;
}

}  // namespace

at::DimVector result_shape(const Tensor& a, const Tensor& b) {
  at::DimVector shape(a.sizes());
  shape.back() = b.size(-1);
  return shape;
}

Objection objection(const Tensor& a, const Tensor& b, const Tensor& bias) {
  if (a.scalar_type() == at::kDouble) return "float64";
  for (const Tensor* x : {&a, &b, &bias}) {
    if (const Objection found = x->defined() ? objection_to_plain(*x) : nullptr) return found;
  }
  if (!a.defined() || !b.defined() || a.dim() < 2 || !fit_together(a, b, bias)) return kUnusual;
  return policy::product(kernel_dtype(a.scalar_type()), shape_of(a, b.size(-1)));
}

void multiply(const Tensor& a, const Tensor& b, const Finish& finish, const Tensor& result) {
  const SerialAfterFork serial;
  launch_product(a, matrices(readable(b)), nullptr, finish, result);
}

TORCH_LIBRARY_FRAGMENT(mxops, m) {
  m.def(
      "_multiply(Tensor a, Tensor b, Tensor? bias=None, float beta=1.0, float alpha=1.0, str "
      "activation='identity') -> Tensor");
  register_inner<MultiplyOp, kernel, check>(m);
  m.def("_pack(Tensor b) -> Tensor");
  register_inner<PackOp, pack_kernel, check_pack>(m);
  m.def(
      "_multiply_packed(Tensor a, Tensor panels, int columns, Tensor? bias=None, str activation='identity') "
      "-> Tensor");
  register_inner<PackedMultiplyOp, packed_kernel, check_packed>(m);
}

}  // namespace mxops::ops::product
