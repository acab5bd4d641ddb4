// The bits that say which rows of a segment have a gradient. A block can straddle rows, and its code has no
// 0.
#pragma once

#include "cpu/exchange/block.h"
#include "cpu/parallel.h"
#include "kernel/exchange.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <class T>
MXOPS_INLINE bool is_zero(const T* values, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    if (movemask(load(values + i) != 0)) return false;
  }
  return i == count || !movemask(load(values + i, Partial{int(count - i)}) != 0);
}

// A row is live if it is in any received message, or in this rank's gradient.
template <class T>
void mark_live_rows(const ExchangeEncode& args, const Segment& segment) {
  const int64_t rows = segment.rows(), offset = segment.rows_offset();
  if (rows == 0) return;
  const T* gradient = static_cast<const T*>(args.bucket) + segment.bucket_offset;
  const int64_t length = segment.row_length, lead = segment.lead();
  parallel_for(ceil_div(rows, 32), 32, [&](int64_t begin, int64_t end) MXOPS_HOT {
    for (int64_t word = begin; word < end; ++word) {
      uint32_t bits = 0;
      for (int64_t m = 0; m < args.received.count; ++m) bits |= args.received.at<uint32_t>(m, offset)[word];
      for (int64_t row = 32 * word; row < min(32 * word + 32, rows); ++row) {
        if (bits >> row % 32 & 1) continue;
        const int64_t from = max<int64_t>(0, row * length - lead),
                      to = min((row + 1) * length - lead, segment.count);
        prefetch(gradient + from, 8 * length * sizeof(T));
        bits |= uint32_t(!is_zero(gradient + from, to - from)) << row % 32;
      }
      reinterpret_cast<uint32_t*>(args.message + offset)[word] = bits;
    }
  });
}

// Whether all of the segment's values [begin, end) lie in live rows.
MXOPS_INLINE bool are_live(const Segment& segment, const uint32_t* row_bits, int64_t begin, int64_t end) {
  if (segment.row_length == 0) return true;
  const int64_t lead = segment.lead();
  const uint64_t stop = (lead + end - 1) / segment.row_length + 1;
  for (uint64_t row = (lead + begin) / segment.row_length; row < stop; row = row / 32 * 32 + 32) {
    const uint64_t wanted = (uint64_t{1} << min(stop - row, 32 - row % 32)) - 1;
    if (~(row_bits[row / 32] >> row % 32) & wanted) return false;
  }
  return true;
}

// The values of one block that lie inside the segment, and in live rows.
class LiveValues {
 public:
  // Without `row_bits`, all rows are live.
  MXOPS_INLINE void find(const Segment& segment, const uint32_t* row_bits, int64_t index) {
    const int64_t first = index * kBlockValues;
    count_ = min<int64_t>(kBlockValues, segment.count - first);
    if (row_bits && !are_live(segment, row_bits, first, first + count_))
      return mask_rows(row_bits, segment.lead() + first, segment.row_length);
    if (!is_all()) std::fill(std::fill_n(mask_, count_, -1), std::end(mask_), 0);
  }

  int count() const { return count_; }
  bool is_all() const { return count_ == kBlockValues; }

  // `to` becomes `from` at the live values, and 0 at the others.
  MXOPS_INLINE void keep(const float* from, float* to) const {
    for_block<32>([&](int i, int) { store(to + i, where(load(mask_ + i), load(from + i))); });
  }

  // For the first `count` values; the others stay as they are.
  MXOPS_INLINE void copy(const float* from, float* to, int count) const {
    for_each_vector<float>(0, count, [&](int64_t i, auto extent) {
      store(to + i, load(mask_ + i) ? load(from + i) : load(to + i, extent), extent);
    });
  }

 private:
  __attribute__((noinline)) void mask_rows(const uint32_t* row_bits, int64_t first, int64_t length) {
    const int64_t inside = std::exchange(count_, 0);
    for (int64_t row = first / length, from = 0, to; from < inside; ++row, from = to) {
      to = min((row + 1) * length - first, inside);
      const int32_t is_live = row_bits[row / 32] >> row % 32 & 1;
      for (int64_t i = from; i < to; i += kLanes<float>) store(mask_ + i, splat(-is_live));
      count_ += is_live * (to - from);
    }
    std::fill(mask_ + inside, std::end(mask_), 0);
  }

  int count_;
  alignas(64) int32_t mask_[kBlockValues + kLanes<float>];  // unless all are live
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
