// A walk over a dense result and N strided operands.
#pragma once

#include <array>

#include "core/types.h"

namespace mxops {

// Axis 0 is the innermost. Axes of size 1 are left out, so 64 are enough for any tensor that has elements.
template <int N>
struct Layout {
  static constexpr int kMaxRank = 64;
  int rank = 1;
  int64_t numel = 1;
  int64_t size[kMaxRank];
  std::array<int64_t, N> stride[kMaxRank];

  Layout() {
    size[0] = 1;
    stride[0].fill(1);
  }

  // Adds the next axis outwards, merged with the last one where every operand allows it.
  void add_outer_axis(int64_t length, std::array<int64_t, N> steps) {
    if (length == 1) return;
    const int last = rank - 1;
    bool merges = true;
    for (int i = 0; i < N; ++i) merges &= steps[i] == stride[last][i] * size[last];
    if (numel == 1) {
      size[0] = length;
      stride[0] = steps;
    } else if (merges) {
      size[last] *= length;
    } else {
      size[rank] = length;
      stride[rank++] = steps;
    }
    numel *= length;
  }
};

// The operands' offsets at one position among the axes from `first_axis` outwards.
template <int N>
class Cursor {
 public:
  MXOPS_INLINE Cursor(const Layout<N>& layout, int first_axis, int64_t position)
      : layout_(layout), first_axis_(first_axis) {
    for (int axis = first_axis; axis < layout.rank; ++axis) {
      index_[axis] = position ? position % layout.size[axis] : 0;
      position = position ? position / layout.size[axis] : 0;
      move(axis, index_[axis]);
    }
  }

  MXOPS_INLINE int64_t offset(int operand) const { return offset_[operand]; }
  MXOPS_INLINE int64_t index(int axis) const { return index_[axis]; }

  // Moves on by `steps`, which must not pass the end of the first axis.
  MXOPS_INLINE void advance(int64_t steps = 1) {
    for (int axis = first_axis_; axis < layout_.rank; ++axis, steps = 1) {
      move(axis, steps);
      if ((index_[axis] += steps) < layout_.size[axis]) return;
      move(axis, -index_[axis]);
      index_[axis] = 0;
    }
  }

 private:
  MXOPS_INLINE void move(int axis, int64_t steps) {
    for (int i = 0; i < N; ++i) offset_[i] += steps * layout_.stride[axis][i];
  }

  const Layout<N>& layout_;
  int first_axis_;
  int64_t offset_[N] = {};
  int64_t index_[Layout<N>::kMaxRank];
};

// A contiguous tensor seen as (outer, n, inner), with `n` along the axis of interest.
struct AxisSplit {
  int64_t outer, n, inner;
};

}  // namespace mxops
