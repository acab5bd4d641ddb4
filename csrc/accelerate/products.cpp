// Stand-ins for dense products.
#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_addmm_activation_cpu_dispatch.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "accelerate/stand_in.h"
#include "accelerate/zero_lines.h"
#include "ops/product.h"

namespace mxops::accelerate::products {
namespace {

namespace product = ops::product;

template <int Rank>
Served serve(const Tensor& a, const Tensor& b, const Tensor& bias = {}, const at::Scalar& beta = 1,
             const at::Scalar& alpha = 1, const Tensor& out = {}, Function activation = Function::identity) {
  const auto is_float = [](const at::Scalar& x) {
    return is_real(x) && std::abs(x.toDouble()) <= std::numeric_limits<float>::max();
  };
  // With an alpha of 0, BLAS does not read the matrices, whose NaNs then do not count.
  if (a.dim() != Rank || !accept(product::objection(a, b, bias)) || !is_float(beta) || !is_float(alpha) ||
      alpha.toFloat() == 0) {
    return {};
  }
  const at::DimVector shape = product::result_shape(a, b);
  if (out.defined()) {
    if (!is_plain(out) || out.scalar_type() != a.scalar_type() || out.sizes() != shape ||
        !out.is_contiguous())
      return {};
    for (const Tensor* input : {&a, &b, &bias}) {
      if (input->defined() && at::get_overlap_status(out, *input) != at::MemOverlapStatus::No) return {};
    }
  }
  const Tensor result = out.defined() ? out : new_result(a.device(), shape, a.scalar_type());
  product::multiply(a, b, {bias, beta.toFloat(), alpha.toFloat(), activation}, result);
  return result;
}

Served bmm(const Tensor& a, const Tensor& b) { return serve<3>(a, b); }

Served mm(const Tensor& a, const Tensor& b) {
  if (a.dim() == 2 && b.dim() == 2 && !policy::zero_lines({1, a.size(0), b.size(1), b.size(0)}) &&
      a.size(1) == b.size(0) && a.scalar_type() == b.scalar_type() && is_plain(a) && is_plain(b)) {
    const Tensor result = zero_lines::product_without(a, b, [](const Tensor& left, const Tensor& right) {
      const Served ours = serve<2>(left, right);
      return ours ? *ours : at::cpu::mm(left, right);
    });
    if (result.defined()) return result;
  }
  return serve<2>(a, b);
}

template <int Rank>
Served with_bias(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                 const at::Scalar& alpha) {
  return serve<Rank>(a, b, bias, beta, alpha);
}

// Inductor's code calls the forms with `out`.
template <int Rank>
Served plain_out(const Tensor& a, const Tensor& b, Tensor& out) {
  return serve<Rank>(a, b, {}, 1, 1, out);
}

Served addmm_out(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                 const at::Scalar& alpha, Tensor& out) {
  return serve<2>(a, b, bias, beta, alpha, out);
}

// The fused inference path of TransformerEncoderLayer calls this one.
Served addmm_activation(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                        const at::Scalar& alpha, bool use_gelu) {
  if (!use_gelu) return serve<2>(a, b, bias, beta, alpha, {}, Function::relu);
  // torch rounds a half type before its GELU.
  if (a.scalar_type() == at::kFloat && a.dim() == 2 && b.dim() == 2 && named<"gelu">().enabled &&
      !policy::pointwise(a.size(0) * b.size(1)))
    return serve<2>(a, b, bias, beta, alpha, {}, Function::gelu);
  const Served result = serve<2>(a, b, bias, beta, alpha);
  return result ? at::gelu(*result) : result;
}

[[maybe_unused]] const StandIn kStandIns[] = {
    stand_in<"mm", mm, at::cpu::mm>("mm"),
    stand_in<"mm", plain_out<2>, at::cpu::mm_outf>("mm.out"),
    stand_in<"addmm", with_bias<2>, at::cpu::addmm>("addmm"),
    stand_in<"addmm", addmm_out, at::cpu::addmm_outf>("addmm.out"),
    stand_in<"addmm", addmm_activation, at::cpu::_addmm_activation>("_addmm_activation"),
    stand_in<"bmm", bmm, at::cpu::bmm>("bmm"),
    stand_in<"bmm", plain_out<3>, at::cpu::bmm_outf>("bmm.out"),
    stand_in<"baddbmm", with_bias<3>, at::cpu::baddbmm>("baddbmm"),
};

}  // namespace
}  // namespace mxops::accelerate::products
