// Stand-ins for dense products.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_addmm_activation_cpu_dispatch.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "ops/product.h"
#include "ops/stand_in.h"
#include "ops/zero_lines.h"

namespace mxops::ops::accelerate::products {
namespace {

// Returns an undefined tensor for a call that it leaves to torch.
template <Name TorchName, int Rank>
Tensor serve(const Tensor& a, const Tensor& b, const Tensor& bias = {}, const at::Scalar& beta = 1,
             const at::Scalar& alpha = 1, const Tensor& out = {}) {
  const auto is_float = [](const at::Scalar& x) {
    return is_real(x) && std::abs(x.toDouble()) <= std::numeric_limits<float>::max();
  };
  // With an alpha of 0, BLAS does not read the matrices, whose NaNs then do not count.
  if (a.dim() != Rank || !product::wins(a, b, bias) || !is_float(beta) || !is_float(alpha) ||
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
  count<TorchName>();
  const Tensor result = out.defined() ? out : new_result(a.device(), shape, a.scalar_type());
  product::multiply(a, b, bias, beta.toFloat(), alpha.toFloat(), result);
  return result;
}

template <Name TorchName, int Rank, auto Torch>
Tensor plain(const Tensor& a, const Tensor& b) {
  const Tensor result = serve<TorchName, Rank>(a, b);
  return result.defined() ? result : Torch(a, b);
}

Tensor uncounted_mm(const Tensor& a, const Tensor& b) {
  if (!product::wins(a, b, {})) return at::cpu::mm(a, b);
  Tensor result = new_result(at::kCPU, product::result_shape(a, b), a.scalar_type());
  product::multiply(a, b, {}, 1, 1, result);
  return result;
}

Tensor mm(const Tensor& a, const Tensor& b) {
  constexpr int64_t kLeastSide = 64;
  if (a.dim() == 2 && b.dim() == 2 && std::min({a.size(0), b.size(0), b.size(1)}) >= kLeastSide &&
      a.size(1) == b.size(0) && a.scalar_type() == b.scalar_type() && is_plain(a) && is_plain(b)) {
    if (Tensor result = zero_lines::product_without(a, b, uncounted_mm); result.defined()) {
      count<"mm">();
      return result;
    }
  }
  return plain<"mm", 2, at::cpu::mm>(a, b);
}

template <Name TorchName, int Rank, auto Torch>
Tensor with_bias(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                 const at::Scalar& alpha) {
  const Tensor result = serve<TorchName, Rank>(a, b, bias, beta, alpha);
  return result.defined() ? result : Torch(bias, a, b, beta, alpha);
}

// Inductor's code calls the forms with `out`.
template <Name TorchName, int Rank, auto Torch>
Tensor& plain_out(const Tensor& a, const Tensor& b, Tensor& out) {
  return serve<TorchName, Rank>(a, b, {}, 1, 1, out).defined() ? out : Torch(a, b, out);
}

Tensor& addmm_out(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                  const at::Scalar& alpha, Tensor& out) {
  if (serve<"addmm", 2>(a, b, bias, beta, alpha, out).defined()) return out;
  return at::cpu::addmm_outf(bias, a, b, beta, alpha, out);
}

// The fused inference path of TransformerEncoderLayer calls this one.
Tensor addmm_activation(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                        const at::Scalar& alpha, bool use_gelu) {
  Tensor result = serve<"addmm", 2>(a, b, bias, beta, alpha);
  if (!result.defined()) return at::cpu::_addmm_activation(bias, a, b, beta, alpha, use_gelu);
  return use_gelu ? at::gelu(result) : result.relu_();
}

const StandIn kStandIns[] = {
    stand_in<"mm", mm>("mm"),
    stand_in<"mm", plain_out<"mm", 2, at::cpu::mm_outf>>("mm.out"),
    stand_in<"addmm", with_bias<"addmm", 2, at::cpu::addmm>>("addmm"),
    stand_in<"addmm", addmm_out>("addmm.out"),
    stand_in<"addmm", addmm_activation>("_addmm_activation"),
    stand_in<"bmm", plain<"bmm", 3, at::cpu::bmm>>("bmm"),
    stand_in<"bmm", plain_out<"bmm", 3, at::cpu::bmm_outf>>("bmm.out"),
    stand_in<"baddbmm", with_bias<"baddbmm", 3, at::cpu::baddbmm>>("baddbmm"),
};

}  // namespace
}  // namespace mxops::ops::accelerate::products
