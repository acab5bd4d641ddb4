// The DDP hook's passes. A warp has a block of 256 values in its registers, and lane l has values l + 32 j.
// Sums are taken in the CPU's order, so the bytes are the CPU's.
#include "core/exchange.h"
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/exchange.h"

namespace mxops::cuda {
namespace {

using core::Block;
using core::kBlockValues;
using core::kBlockWords;

constexpr const char* kName = "ddp";
constexpr int kPerLane = kBlockValues / kWarp;

// Segments travel as a kernel's parameters, which saves a copy from the host.
struct Batch {
  static constexpr int kMost = 64;
  int count = 0;
  int64_t blocks = 0, first_block[kMost] = {};
  Segment segments[kMost] = {};
};

template <class F>
void for_batches(std::span<const Segment> segments, F start) {
  while (!segments.empty()) {
    Batch batch;
    for (const Segment& segment : segments.first(std::min<size_t>(segments.size(), Batch::kMost))) {
      batch.first_block[batch.count] = batch.blocks;
      batch.segments[batch.count++] = segment;
      batch.blocks += ceil_div(segment.count, kBlockValues);
    }
    start(batch, thread_for_each(batch.blocks * kWarp));
    segments = segments.subspan(batch.count);
  }
}

// Messages are aligned only to words.
template <class T>
struct alignas(sizeof(T) < 4 ? sizeof(T) : 4) InMessage {
  uint8_t bytes[sizeof(T)];
};

// The block of values that this warp has.
struct Piece {
  int number = 0, lane = threadIdx.x % kWarp, count;  // the number is the segment's, in the batch
  int64_t index;
  Segment segment;

  MXOPS_DEVICE explicit Piece(const Batch& batch) {
    const int64_t warp = thread_number() / kWarp;
    for (int step = Batch::kMost / 2; step > 0; step /= 2) {
      if (number + step < batch.count && batch.first_block[number + step] <= warp) number += step;
    }
    segment = batch.segments[number];
    index = warp - batch.first_block[number];
    const int64_t left = segment.count - index * kBlockValues;
    count = left < 0 ? 0 : left < kBlockValues ? left : kBlockValues;
  }

  // Calls `f(j, place in the segment)` for this lane's values.
  template <class F>
  MXOPS_DEVICE void for_each(F f) const {
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j) {
      if (j * kWarp + lane < count) f(j, index * kBlockValues + j * kWarp + lane);
    }
  }

  template <class Element>
  MXOPS_DEVICE const Element* in(const Messages& messages, int64_t which) const {
    return reinterpret_cast<const Element*>(messages.data + which * messages.pitch + segment.message_offset);
  }

  // How far this lane's value j lies from the top of its word.
  MXOPS_DEVICE int shift(int j) const { return 2 * (2 * j + lane / kBlockWords); }

  MXOPS_DEVICE float value(uint32_t word, int j, core::Magnitudes magnitudes) const {
    const uint32_t code = word << shift(j);
    const float size = code & core::kHighBit ? magnitudes.high : magnitudes.low;
    return bit_cast<float>(bit_cast<uint32_t>(size) ^ (code & core::kNegativeBit));
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    find_live_segments(const T* bucket, int* live, const __grid_constant__ Batch batch) {
  const Piece piece(batch);
  bool found = false;
  piece.for_each([&](int, int64_t i) { found |= widen(bucket[piece.segment.bucket_offset + i]) != 0; });
  if (__any_sync(kAllLanes, found) && piece.lane == 0) live[piece.number] = 1;
}

// What the kernels need of their arguments, whose spans only the host can read.
template <class T>
struct Decoder {
  T* bucket;
  bool adaptive;
  int64_t divisor;
  ExchangeStatus* status;

  MXOPS_DEVICE void write_exact(const Piece& piece, int64_t i, T value) const {
    bucket[piece.segment.bucket_offset + i] = value;
    if (widen(value) * 0 != 0) status->non_finite = 1;
  }

  MXOPS_DEVICE void add_share(const Piece& piece, uint32_t header, uint32_t word, bool first,
                              float (&sums)[kPerLane]) const {
    if (header == core::kNonFinite) status->non_finite = 1;
    const core::Magnitudes whole = core::read_header(header, adaptive),
                           share{whole.high / divisor, whole.low / divisor};
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j)
      sums[j] = first ? piece.value(word, j, share) : piece.value(word, j, share) + sums[j];
  }

  MXOPS_DEVICE void write(const Piece& piece, const float (&sums)[kPerLane]) const {
    piece.for_each([&](int j, int64_t i) { bucket[piece.segment.bucket_offset + i] = narrow<T>(sums[j]); });
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    decode(Decoder<T> decoder, Messages received, const __grid_constant__ Batch batch) {
  const Piece piece(batch);
  if (piece.count == 0) return;
  if (piece.segment.exact) {
    const auto* values = piece.in<InMessage<T>>(received, 0);
    return piece.for_each([&](int, int64_t i) { decoder.write_exact(piece, i, bit_cast<T>(values[i])); });
  }
  float sums[kPerLane] = {};
  for (int64_t m = 0; m < received.count; ++m) {
    const Block& block = piece.in<Block>(received, m)[piece.index];
    decoder.add_share(piece, block.header, block.words[piece.lane % kBlockWords], m == 0, sums);
  }
  decoder.write(piece, sums);
}

template <class T>
struct Encoder {
  const T* bucket;
  Messages received;
  uint8_t* message;
  float threshold, loss_scale;
  Decoder<T> own;  // its bucket may be null

  // A block's header, and the word that this lane has a part of.
  struct Code {
    uint32_t header, word;
  };

  MXOPS_DEVICE void exact(const Piece& piece) const {
    auto* out = reinterpret_cast<InMessage<T>*>(message + piece.segment.message_offset);
    const Acc<T> divisor = own.divisor;
    piece.for_each([&](int, int64_t i) {
      Acc<T> mean = widen(bucket[piece.segment.bucket_offset + i]) / divisor;
      for (int64_t m = 0; m < received.count; ++m)
        mean += widen(bit_cast<T>(piece.in<InMessage<T>>(received, m)[i])) / divisor;
      out[i] = bit_cast<InMessage<T>>(narrow<T>(mean));
      if (own.bucket) own.write_exact(piece, i, narrow<T>(mean));
    });
  }

  // Writes what the block offers to `x`, and returns whether any rank has a gradient other than 0 there.
  MXOPS_DEVICE bool gather(const Piece& piece, float (&held)[kPerLane], float (&x)[kPerLane]) const {
    piece.for_each([&](int j, int64_t i) {
      x[j] = widen(bucket[piece.segment.bucket_offset + i]);
      held[j] = piece.segment.residual[i];
    });
    bool anything_new = false;
    piece.for_each([&](int j, int64_t) {
      anything_new |= x[j] != 0;
      x[j] += held[j] * (loss_scale * core::residual_share(own.adaptive));
    });
    for (int64_t m = 0; m < received.count; ++m) {
      const Block& theirs = piece.in<Block>(received, m)[piece.index];
      if (theirs.header == 0) continue;
      anything_new = true;
      const uint32_t word = theirs.words[piece.lane % kBlockWords];
      const core::Magnitudes magnitudes = core::read_header(theirs.header, /*adaptive=*/true);
      piece.for_each([&](int j, int64_t) { x[j] += piece.value(word, j, magnitudes); });
    }
    return __any_sync(kAllLanes, anything_new);
  }

  MXOPS_DEVICE Code encode(const Piece& piece) const {
    float held[kPerLane] = {}, x[kPerLane] = {};
    if (!gather(piece, held, x) && own.adaptive) return {0, 0};
    const auto sum = [&](auto term) {
      auto total = term(x[0]);
      MXOPS_UNROLL
      for (int j = 1; j < kPerLane; ++j) total += term(x[j]);
      return fold_in_warp(total, Plus{});
    };
    const auto spread = core::Spread::measure([&](float unit) {
      return sqrtf(sum([&](float v) { return v * (1 / unit) * (v * (1 / unit)); }) / piece.count);
    });
    if (spread.rms * 0 != 0) return {core::kNonFinite, core::kNonFinite};

    const float cut = own.adaptive ? spread.cut() : threshold * loss_scale;
    const int highs = sum([&](float v) { return int(fabsf(v) >= cut); });
    Code code{bit_cast<uint32_t>(cut), 0};
    if (own.adaptive) {
      const float low_sum = sum([&](float v) { return fabsf(v) >= cut ? 0 : fabsf(v) * spread.shrink(); });
      code.header =
          core::adaptive_header(spread, low_sum, highs < piece.count ? highs : piece.count, piece.count);
    } else if (highs && piece.lane == 0) {
      atomicAdd(&own.status->values_sent, highs);
    }
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j)
      code.word |=
          ((bit_cast<uint32_t>(x[j]) & core::kNegativeBit) | (fabsf(x[j]) >= cut ? core::kHighBit : 0)) >>
          piece.shift(j);
    code.word |= from_partner(code.word, kBlockWords);
    const core::Magnitudes magnitudes = core::read_header(code.header, own.adaptive);
    piece.for_each([&](int j, int64_t i) {
      const float unsent = x[j] - piece.value(code.word, j, magnitudes);
      piece.segment.residual[i] =
          unsent * (1 / loss_scale) + held[j] * (1 - core::residual_share(own.adaptive));
    });
    return code;
  }
};

// With `live`, the segments that it does not mark send nothing.
template <class T>
__global__ void __launch_bounds__(kThreads)
    encode(Encoder<T> encoder, const int* live, const __grid_constant__ Batch batch) {
  const Piece piece(batch);
  if (piece.count == 0) return;
  if (piece.segment.exact) return encoder.exact(piece);
  const auto code = live && !live[piece.number] ? typename Encoder<T>::Code{} : encoder.encode(piece);
  Block& out = reinterpret_cast<Block*>(encoder.message + piece.segment.message_offset)[piece.index];
  if (piece.lane < kBlockWords) out.words[piece.lane] = code.word;
  if (piece.lane == kBlockWords) out.header = code.header;
  if (!encoder.own.bucket) return;
  float mean[kPerLane] = {};
  encoder.own.add_share(piece, code.header, code.word, true, mean);
  encoder.own.write(piece, mean);
}

}  // namespace

void run(Stream& stream, const ExchangeEncode& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Decoder<T> own{static_cast<T*>(args.mean), args.threshold == 0, args.divisor, args.status};
    const Encoder<T> encoder{static_cast<const T*>(args.bucket),
                             args.received,
                             args.message,
                             args.threshold,
                             args.loss_scale,
                             own};
    for_batches(args.segments, [&](const Batch& batch, Grid grid) {
      int* live = own.adaptive ? nullptr : zero(kName, stream, stream.scratch<int>(batch.count), batch.count);
      if (live) launch(kName, stream, grid, find_live_segments<T>, encoder.bucket, live, batch);
      launch(kName, stream, grid, encode<T>, encoder, live, batch);
    });
  });
}

void run(Stream& stream, const ExchangeDecode& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Decoder<T> decoder{static_cast<T*>(args.bucket), args.adaptive, args.divisor, args.status};
    for_batches(args.segments, [&](const Batch& batch, Grid grid) {
      launch(kName, stream, grid, decode<T>, decoder, args.received, batch);
    });
  });
}

}  // namespace mxops::cuda
