// The DDP hook's passes.
#include "cuda/exchange_codes.cuh"

namespace mxops::cuda {
namespace {

constexpr const char* kName = "ddp";

// Messages are aligned only to words.
template <class T>
struct alignas(sizeof(T) < 4 ? sizeof(T) : 4) InMessage {
  uint8_t bytes[sizeof(T)];
};

// Starts from the rows that are live in the received messages. A block has at most 8 words of them.
__global__ void __launch_bounds__(kThreads)
    inherit_live_rows(Messages received, uint8_t* message, const __grid_constant__ SegmentBatch batch) {
  const Piece piece(batch);
  const int64_t word = piece.index * kPerLane + piece.lane, offset = piece.segment.rows_offset();
  if (piece.lane >= kPerLane || word >= ceil_div(piece.segment.rows(), 32)) return;
  uint32_t bits = 0;
  for (int64_t m = 0; m < received.count; ++m) bits |= received.at<uint32_t>(m, offset)[word];
  reinterpret_cast<uint32_t*>(message + offset)[word] = bits;
}

// Marks the rows that have a gradient, and in `live`, if it is given, the segments.
template <class T>
__global__ void __launch_bounds__(kThreads)
    mark_live(const T* bucket, uint8_t* message, int* live, const __grid_constant__ SegmentBatch batch) {
  const Piece piece(batch);
  if (piece.count == 0 || (!live && piece.segment.row_length == 0)) return;
  auto* bits = reinterpret_cast<uint32_t*>(message + piece.segment.rows_offset());
  const T* values = bucket + piece.segment.bucket_offset + piece.index * kBlockValues;
  int last = -1;  // the place of the last value other than 0 in the groups so far
  for (int first = 0; first < piece.count; first += kWarp) {
    const int place = first + piece.lane;
    const bool found = place < piece.count && widen(values[place]) != 0;
    const uint32_t finders = __ballot_sync(kAllLanes, found), below = finders & ((1u << piece.lane) - 1);
    const int before = below ? first + 31 - __clz(below) : last;
    if (found && piece.segment.row_length) {  // only the first of each row, so that atomics are few
      const int64_t row = piece.row_of(place);
      if (before < 0 || piece.row_of(before) != row) atomicOr(bits + (row >> 5), 1u << (row & 31));
    }
    if (finders) last = first + 31 - __clz(finders);
  }
  if (live && last >= 0 && piece.lane == 0) live[piece.number] = 1;
}

// Returns whether all were finite.
MXOPS_DEVICE bool add_blocks(const Piece& piece, const Messages& messages, Code code, float divisor,
                             LaneValues& sums) {
  bool finite = true;
  for (int64_t m = 0; m < messages.count; ++m) {
    const uint8_t* message = messages.at<uint8_t>(m, 0);
    const LaneCode coded = LaneCode::read(piece, message);
    finite &= coded.header != core::kNonFinite;
    add_block(coded, code, piece.lane, piece.live_values(message), divisor, sums);
  }
  return finite;
}

// Divided first, as DDP does, so that the sum cannot overflow.
template <class T>
MXOPS_DEVICE Acc<T> exact_mean(const Piece& piece, int64_t i, const T* own, const Messages& messages,
                               Acc<T> divisor) {
  Acc<T> mean = own ? widen(own[piece.segment.bucket_offset + i]) / divisor : -Acc<T>{};
  for (int64_t m = 0; m < messages.count; ++m)
    mean += widen(bit_cast<T>(messages.at<InMessage<T>>(m, piece.segment.message_offset)[i])) / divisor;
  return mean;
}

// What the kernels need of their arguments, whose spans only the host can read.
template <class T>
struct Decoder {
  T* bucket;
  Code code;
  int64_t divisor;
  ExchangeStatus* status;

  MXOPS_DEVICE void write(const Piece& piece, int64_t i, Acc<T> value) const {
    bucket[piece.segment.bucket_offset + i] = narrow<T>(value);
    if (value * 0 != 0) status->non_finite = 1;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    decode(Decoder<T> decoder, const T* own, Messages received, int64_t exact_divisor,
           const __grid_constant__ SegmentBatch batch) {
  const Piece piece(batch);
  if (piece.count == 0) return;
  if (piece.segment.exact) {
    return piece.for_each(
        [&](int, int64_t i) { decoder.write(piece, i, exact_mean(piece, i, own, received, exact_divisor)); });
  }
  LaneValues sums = {};
  piece.for_each([&](int j, int64_t i) {
    if (own) sums[j] = float(widen(own[piece.segment.bucket_offset + i])) / decoder.divisor;
  });
  if (!add_blocks(piece, received, decoder.code, decoder.divisor, sums)) decoder.status->non_finite = 1;
  piece.for_each([&](int j, int64_t i) { decoder.write(piece, i, sums[j]); });
}

template <class T>
struct Encoder {
  const T* bucket;
  Messages received;
  uint8_t* message;
  Coding coding;
  Decoder<T> own;  // its bucket may be null

  static MXOPS_DEVICE LaneCode non_finite() { return {core::kNonFinite, core::kNonFinite}; }

  MXOPS_DEVICE void exact(const Piece& piece) const {
    auto* out = reinterpret_cast<InMessage<T>*>(message + piece.segment.message_offset);
    piece.for_each([&](int, int64_t i) {
      const Acc<T> mean = exact_mean(piece, i, bucket, received, own.divisor);
      out[i] = bit_cast<InMessage<T>>(narrow<T>(mean));
      if (own.bucket) own.write(piece, i, mean);
    });
  }

  MXOPS_DEVICE LaneCode encode(const Piece& piece, uint32_t live) const {
    const int count = fold_in_warp(__popc(live), Plus{});
    if (count == 0) return {};
    LaneValues x = {};
    piece.for_each([&](int j, int64_t i) { x[j] = widen(bucket[piece.segment.bucket_offset + i]); });
    add_blocks(piece, received, coding.code, 1, x);
    const uint32_t largest = largest_bits(x);
    if (largest >= core::kInfinityBits) return non_finite();
    if (coding.code == Code::adaptive && largest == 0) return {};
    return in_two_bits(piece, live, count, bit_cast<float>(largest), x);
  }

  MXOPS_DEVICE LaneCode in_two_bits(const Piece& piece, uint32_t live, int count, float largest,
                                    LaneValues& x) const {
    const bool adaptive = coding.code == Code::adaptive;
    const float scale = coding.usable_scale(), share = core::residual_share(adaptive);
    LaneValues held = {};
    piece.for_each([&](int j, int64_t i) { held[j] = live >> j & 1 ? piece.segment.residual[i] : 0; });
    const bool is_stale = coding.is_stale(bit_cast<float>(largest_bits(held)), largest, scale);
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j) {
      if (is_stale) held[j] = 0;
      x[j] += held[j] * (scale * share);
    }
    const auto spread = core::Spread::measure([&](float unit) {
      return sqrtf(sum_over_block(x, [&](float v) { return v * (1 / unit) * (v * (1 / unit)); }) / count);
    });
    if (spread.rms * 0 != 0) return non_finite();

    const float cut = adaptive ? spread.cut() : coding.threshold * scale;
    const int highs = sum_over_block(x, [&](float v) { return int(fabsf(v) >= cut); });
    LaneCode coded{bit_cast<uint32_t>(cut), two_bit_word(x, piece.lane, cut)};
    if (adaptive) {
      const float low_sum =
          sum_over_block(x, [&](float v) { return fabsf(v) >= cut ? 0 : fabsf(v) * spread.shrink(); });
      coded.header = core::adaptive_header(spread, low_sum, highs < count ? highs : count, count);
    } else if (highs && piece.lane == 0) {
      atomicAdd(&own.status->values_sent, highs);
    }
    const core::Magnitudes magnitudes = core::read_header(coded.header, adaptive);
    piece.for_each([&](int j, int64_t i) {
      const float unsent = x[j] - two_bit_value(coded.word, piece.lane, j, magnitudes);
      if (live >> j & 1) piece.segment.residual[i] = unsent * (1 / scale) + held[j] * (1 - share);
    });
    return coded;
  }
};

// With `live_segments`, those that it does not mark send nothing.
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    encode(Encoder<T> encoder, const int* live_segments, const __grid_constant__ SegmentBatch batch) {
  const Piece piece(batch);
  if (piece.count == 0) return;
  if (piece.segment.exact) return encoder.exact(piece);
  const Code code = encoder.coding.code;
  const uint32_t live =
      live_segments && !live_segments[piece.number] ? 0 : piece.live_values(encoder.message);
  const LaneCode coded = encoder.encode(piece, live);
  coded.write(piece, encoder.message);
  if (!encoder.own.bucket) return;
  LaneValues mean = {};
  add_block(coded, code, piece.lane, live, encoder.own.divisor, mean);
  piece.for_each([&](int j, int64_t i) { encoder.own.write(piece, i, mean[j]); });
}

}  // namespace

void run(Stream& stream, const ExchangeEncode& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Code code = args.coding.code;
    const Decoder<T> own{static_cast<T*>(args.mean), code, args.divisor, args.status};
    const Encoder<T> encoder{static_cast<const T*>(args.bucket), args.received, args.message, args.coding,
                             own};
    for_segment_batches(args.segments, [&](const SegmentBatch& batch, Grid grid) {
      int* live = code == Code::threshold ? zero(kName, stream, stream.scratch<int>(batch.count), batch.count)
                                          : nullptr;
      launch(kName, stream, grid, inherit_live_rows, args.received, args.message, batch);
      launch(kName, stream, grid, mark_live<T>, encoder.bucket, args.message, live, batch);
      launch(kName, stream, grid, encode<T>, encoder, live, batch);
    });
  });
}

void run(Stream& stream, const ExchangeDecode& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Decoder<T> decoder{static_cast<T*>(args.bucket), args.code, args.divisor, args.status};
    for_segment_batches(args.segments, [&](const SegmentBatch& batch, Grid grid) {
      launch(kName, stream, grid, decode<T>, decoder, static_cast<const T*>(args.own), args.received,
             args.exact_divisor(), batch);
    });
  });
}

}  // namespace mxops::cuda
