// From a position in a dense result to offsets in a strided operand, without a division.
#pragma once

#include <limits>

#include "cuda/launch.cuh"
#include "kernel/layout.h"

namespace mxops::cuda {

// Granlund and Montgomery's multiply and shift, exact for dividends whose top bit is 0.
template <class Index>
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(Index divisor) : value(divisor), shift_(0) {
    while ((uint64_t{1} << shift_) < divisor) ++shift_;
    multiplier_ = ((unsigned __int128)((uint64_t{1} << shift_) - divisor) << 8 * sizeof(Index)) / divisor + 1;
  }

  MXOPS_DEVICE Index quotient(Index n) const {
    if constexpr (sizeof(Index) == 4)
      return (__umulhi(n, multiplier_) + n) >> shift_;
    else
      return (__umul64hi(n, multiplier_) + n) >> shift_;
  }

  Index value;

 private:
  Index multiplier_;
  int shift_;
};

// With uint32_t it costs a quarter as much, and is only for the layouts that it `fits`.
template <class Index>
class Indexer {
 public:
  static bool fits(const Layout<1>& layout) {
    int64_t last = 0;
    for (int axis = 0; axis < layout.rank; ++axis) last += (layout.size[axis] - 1) * layout.stride[axis][0];
    return layout.rank <= kMostAxes &&
           uint64_t(std::max(last, layout.numel)) <= std::numeric_limits<Index>::max() / 2;
  }

  explicit Indexer(const Layout<1>& layout) : numel(layout.numel), rank_(layout.rank) {
    if (!fits(layout)) throw std::runtime_error("mxops: expected at most 2^40 elements on CUDA");
    for (int axis = 0; axis < rank_; ++axis) {
      size_[axis] = Divisor<Index>(layout.size[axis]);
      stride_[axis] = layout.stride[axis][0];
    }
  }

  MXOPS_DEVICE Index operator()(Index position) const {
    Index offset = 0;
    const auto take = [&](int axis) {
      const Index outer = size_[axis].quotient(position);
      offset += (position - outer * size_[axis].value) * stride_[axis];
      position = outer;
    };
    if constexpr (sizeof(Index) == 4) {
      MXOPS_UNROLL
      for (int axis = 0; axis + 1 < kMostAxes; ++axis) {
        if (axis + 1 == rank_) return offset + position * stride_[axis];
        take(axis);
      }
      return offset + position * stride_[kMostAxes - 1];
    } else {
      MXOPS_KEEP_LOOP
      for (int axis = 0; axis + 1 < rank_; ++axis) take(axis);
      return offset + position * stride_[rank_ - 1];
    }
  }

  // Whether the `count` elements from `position` on lie in one row, and so are `step` apart.
  MXOPS_DEVICE bool stay_in_row(Index position, int count) const {
    return rank_ == 1 || position - size_[0].quotient(position) * size_[0].value + count <= size_[0].value;
  }
  MXOPS_DEVICE Index step() const { return stride_[0]; }

  int64_t numel;

 private:
  // Two indexers have to fit a kernel's 4 kB of parameters.
  static constexpr int kMostAxes = sizeof(Index) == 4 ? 4 : 40;
  int rank_;
  Divisor<Index> size_[kMostAxes] = {};
  Index stride_[kMostAxes] = {};
};

// Calls `f(Index{})` for the narrowest type that fits all of the layouts.
template <class F, class... Layouts>
void visit_index(F f, const Layouts&... layouts) {
  (Indexer<uint32_t>::fits(layouts) && ...) ? f(uint32_t{}) : f(uint64_t{});
}

}  // namespace mxops::cuda
