// How the DDP hook's passes share out their work. A warp has a block of 256 values in its registers, and lane
// l has values l + 32 j.
#pragma once

#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/exchange.h"

namespace mxops::cuda {

using core::kBlockValues;

inline constexpr int kPerLane = kBlockValues / kWarp;
using LaneValues = float[kPerLane];

// Segments travel as a kernel's parameters, which saves a copy from the host.
struct SegmentBatch {
  static constexpr int kMost = 32;
  int count = 0;
  int64_t blocks = 0, first_block[kMost] = {};
  Segment segments[kMost] = {};
};

template <class F>
void for_segment_batches(std::span<const Segment> segments, F start) {
  while (!segments.empty()) {
    SegmentBatch batch;
    for (const Segment& segment : segments.first(std::min<size_t>(segments.size(), SegmentBatch::kMost))) {
      batch.first_block[batch.count] = batch.blocks;
      batch.segments[batch.count++] = segment;
      batch.blocks += segment.blocks();
    }
    start(batch, thread_for_each(batch.blocks * kWarp));
    segments = segments.subspan(batch.count);
  }
}

// The block of values that this warp has.
struct Piece {
  int number = 0, lane = threadIdx.x % kWarp, count;  // the number is the segment's, in the batch
  int64_t index;
  Segment segment;
  int64_t first_row = 0, lead = 0;  // the row of the block's first value, and that value's place in it

  MXOPS_DEVICE explicit Piece(const SegmentBatch& batch) {
    const int64_t warp = thread_number() / kWarp;
    for (int step = SegmentBatch::kMost / 2; step > 0; step /= 2) {
      if (number + step < batch.count && batch.first_block[number + step] <= warp) number += step;
    }
    segment = batch.segments[number];
    index = warp - batch.first_block[number];
    const int64_t left = segment.count - index * kBlockValues;
    count = left < 0 ? 0 : left < kBlockValues ? left : kBlockValues;
    if (segment.row_length == 0) return;
    const int64_t first = segment.lead() + index * kBlockValues;
    first_row = first / segment.row_length;
    lead = first - first_row * segment.row_length;
  }

  // Calls `f(j, place in the segment)` for this lane's values.
  template <class F>
  MXOPS_DEVICE void for_each(F f) const {
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j) {
      if (j * kWarp + lane < count) f(j, index * kBlockValues + j * kWarp + lane);
    }
  }

  MXOPS_DEVICE int64_t block_offset() const { return segment.block_offset(index); }

  // Of the block's value `place`.
  MXOPS_DEVICE int64_t row_of(int place) const {
    if (segment.row_length >= kBlockValues) return first_row + (lead + place >= segment.row_length);
    return first_row + uint32_t(lead + place) / uint32_t(segment.row_length);
  }

  // Bit j says whether this lane's value j lies inside the segment, and in a row that `message` marks.
  MXOPS_DEVICE uint32_t live_values(const uint8_t* message) const {
    const auto* bits = reinterpret_cast<const uint32_t*>(message + segment.rows_offset());
    uint32_t live = 0;
    for_each([&](int j, int64_t) {
      const int64_t row = segment.row_length ? row_of(j * kWarp + lane) : 0;
      live |= (segment.row_length ? bits[row >> 5] >> (row & 31) & 1 : 1) << j;
    });
    return live;
  }
};

// The sum over the block, in the CPU's order.
template <class F>
MXOPS_DEVICE auto sum_over_block(const LaneValues& x, F term) {
  auto total = term(x[0]);
  MXOPS_UNROLL
  for (int j = 1; j < kPerLane; ++j) total += term(x[j]);
  return fold_in_warp(total, Plus{});
}

// The bits of the largest size, where NaN is larger than inf.
MXOPS_DEVICE uint32_t largest_bits(const LaneValues& x) {
  const Larger larger;
  uint32_t largest = 0;
  MXOPS_UNROLL
  for (const float value : x) largest = larger(largest, bit_cast<uint32_t>(value) & ~core::kNegativeBit);
  return fold_in_warp(largest, larger);
}

MXOPS_DEVICE float flip(float value, uint32_t top_bit) {
  return bit_cast<float>(bit_cast<uint32_t>(value) ^ (top_bit & core::kNegativeBit));
}

}  // namespace mxops::cuda
