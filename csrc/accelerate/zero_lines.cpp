#include "accelerate/zero_lines.h"

#include <ATen/ops/from_blob.h>

#include "ops/common.h"

namespace mxops::accelerate::zero_lines {
namespace {

template <class Bits>
bool is_zero(const Bits* row, int64_t width) {
  for (int64_t at = 0, step = 4; at < width; at += step, step = 256) {
    Bits any = 0;
    for (int64_t j = at; j < std::min(at + step, width); ++j) any |= row[j];
    if (Bits(any << 1)) return false;  // without the sign
  }
  return true;
}

// The other rows of `x`, each of which is multiplied with `partners` numbers; or undefined.
Tensor rows_to_keep(const Tensor& x, int64_t partners) {
  constexpr double kCopyCost = 32;  // of an element, in multiplications
  const int64_t rows = x.size(0), width = x.size(1);
  const double least_zeros = kCopyCost * (1 + double(rows) / width + double(rows) / partners);
  if (x.stride(1) != 1 || least_zeros > rows / 2) return {};
  std::vector<int64_t> kept;
  const auto scan = [&]<class Bits>(Bits) {
    const auto* data = static_cast<const Bits*>(x.const_data_ptr());
    for (int64_t i = 0; i < rows; ++i) {
      if (!is_zero(data + i * x.stride(0), width)) kept.push_back(i);
    }
  };
  x.element_size() == 2 ? scan(uint16_t{}) : x.element_size() == 4 ? scan(uint32_t{}) : scan(uint64_t{});
  if (rows - int64_t(kept.size()) < least_zeros) return {};
  return at::from_blob(kept.data(), {int64_t(kept.size())}, at::kLong).clone();
}

// A sum that overflows only costs the shortcut.
bool is_finite(const Tensor& x) { return std::isfinite(x.sum().item<double>()); }

}  // namespace

Tensor product_without(const Tensor& a, const Tensor& b, Multiply multiply) {
  const int64_t rows = a.size(0), columns = b.size(1);
  if (const Tensor kept = rows_to_keep(a, columns); kept.defined() && is_finite(b)) {
    return a.new_zeros({rows, columns}).index_copy_(0, kept, multiply(a.index_select(0, kept), b));
  }
  // A weight's gradient has them along the depth.
  if (a.stride(0) != 1 || b.stride(1) != 1) return {};
  const Tensor turned = a.t();
  for (const auto& [with_zeros, other] : {std::tie(turned, b), std::tie(b, turned)}) {
    if (const Tensor kept = rows_to_keep(with_zeros, other.size(1)); kept.defined() && is_finite(other)) {
      return multiply(turned.index_select(0, kept).t(), b.index_select(0, kept));
    }
  }
  return {};
}

}  // namespace mxops::accelerate::zero_lines
