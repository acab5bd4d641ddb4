#include "kernel/exchange.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "cpu/exchange/rows.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 64;  // blocks

// Shares out the segments' values by whole blocks, and calls `f(segment's index, first value, end)`.
template <class F>
void for_segment_pieces(std::span<const Segment> segments, F f) {
  int64_t blocks = 0;
  for (const Segment& segment : segments) blocks += segment.blocks();
  parallel_for(blocks, kGrain, [&](int64_t begin, int64_t end) {
    for (size_t s = 0; end > 0; ++s) {
      const int64_t own = segments[s].blocks();
      if (begin < own)
        f(s, max<int64_t>(begin, 0) * kBlockValues, min(end * kBlockValues, segments[s].count));
      begin -= own;
      end -= own;
    }
  });
}

// One segment of some messages, read in the order of its blocks.
class BlockReader {
 public:
  // For the values [begin, end).
  BlockReader(const Messages& messages, Code code, const Segment& segment, int64_t begin, int64_t end,
              float divisor)
      : messages_(messages), code_(code), segment_(segment), divisor_(divisor) {
    for (int64_t m = 0; m < messages.count; ++m) are_all_live_ &= are_live(segment, row_bits(m), begin, end);
  }

  bool has_read_non_finite() const { return has_read_non_finite_; }

  // Calls `f(i, values)` for each vector of block `index` in message `m`, over the divisor.
  template <class F>
  MXOPS_INLINE void read(int64_t m, int64_t index, F f) {
    const int64_t offset = segment_.block_offset(index);
    const uint32_t header = *messages_.at<uint32_t>(m, offset);
    has_read_non_finite_ |= header == core::kNonFinite;
    const bool is_whole = are_all_live_ && (index + 1) * kBlockValues <= segment_.count;
    if (is_whole) return unpack(*messages_.at<Block>(m, offset), shares(header), f);
    alignas(64) float values[kBlockValues];
    read_part(m, index, offset, values);
    for_block<32>([&](int i, int) { f(i, load(values + i)); });
  }

  MXOPS_INLINE void add(int64_t m, int64_t index, float* sums) {
    read(m, index, [&](int i, Floats v) { store(sums + i, load(sums + i) + v); });
  }

 private:
  const uint32_t* row_bits(int64_t m) const { return messages_.at<uint32_t>(m, segment_.rows_offset()); }

  MXOPS_INLINE Magnitudes shares(uint32_t header) const {
    const Magnitudes whole = core::read_header(header, code_ == Code::adaptive);
    return {whole.high / divisor_, whole.low / divisor_};
  }

  MXOPS_HOT __attribute__((noinline)) void read_part(int64_t m, int64_t index, int64_t offset,
                                                     float* values) const {
    const uint32_t header = *messages_.at<uint32_t>(m, offset);
    if (header == 0) return void(std::fill_n(values, kBlockValues, 0.0f));
    unpack(*messages_.at<Block>(m, offset), shares(header), [&](int i, Floats v) { store(values + i, v); });
    LiveValues live;
    live.find(segment_, row_bits(m), index);
    if (!live.is_all()) live.keep(values, values);
  }

  Messages messages_;
  Code code_;
  const Segment& segment_;
  float divisor_;
  bool are_all_live_ = true, has_read_non_finite_ = false;
};

// The mean of values [begin, end) of an exact segment. Returns whether it is finite.
template <class T>
MXOPS_HOT __attribute__((noinline)) bool exact_mean(const T* own, const Messages& messages,
                                                    const Segment& segment, int64_t begin, int64_t end,
                                                    Acc<T> divisor, T* out) {
  Vec<Acc<T>> zeros{};
  for_each_vector<T>(begin, end, [&](int64_t i, auto extent) {
    // Divided first, as DDP does, so that the sum cannot overflow.
    auto mean = own ? load(own + i, extent) / divisor : -Vec<Acc<T>>{};
    for (int64_t m = 0; m < messages.count; ++m)
      mean += load(messages.at<T>(m, segment.message_offset) + i, extent) / divisor;
    store(out + i, mean, extent);
    zeros += mean * 0;
  });
  return sum_lanes(zeros) == 0;
}

// Decodes one segment, a block at a time.
template <class T>
class Decoder {
 public:
  // For the values [begin, end).
  Decoder(const ExchangeDecode& args, const Segment& segment, int64_t begin, int64_t end)
      : args_(args),
        segment_(segment),
        reader_(args.received, args.code, segment, begin, end, args.divisor) {}

  bool was_finite() const { return finite_ && !reader_.has_read_non_finite(); }

  MXOPS_HOT __attribute__((noinline)) void decode(int64_t first) {
    T* out = static_cast<T*>(args_.bucket) + segment_.bucket_offset;
    const T* own = args_.own ? static_cast<const T*>(args_.own) + segment_.bucket_offset : nullptr;
    const int count = min<int64_t>(kBlockValues, segment_.count - first);
    const int64_t index = first / kBlockValues;
    if (segment_.exact) {
      finite_ &= exact_mean(own, args_.received, segment_, first, first + count, args_.exact_divisor(), out);
      return;
    }
    if (!own && args_.received.count == 1)
      return store_block(count, out + first, [&](auto sink) { reader_.read(0, index, sink); });
    alignas(64) float sums[kBlockValues] = {};
    if (own) {
      load_block(own + first, count, sums);
      finite_ &= largest_bits(sums) < core::kInfinityBits;
      for_block<32>([&](int i, int) { store(sums + i, load(sums + i) / float(args_.divisor)); });
    }
    for (int64_t m = 0; m < args_.received.count; ++m) reader_.add(m, index, sums);
    store_block(count, out + first,
                [&](auto sink) { for_block<16>([&](int i, int) { sink(i, load(sums + i)); }); });
  }

 private:
  const ExchangeDecode& args_;
  const Segment& segment_;
  BlockReader reader_;
  bool finite_ = true;
};

// Encodes one segment, a block at a time.
class Encoder {
 public:
  // For the values [begin, end).
  Encoder(const ExchangeEncode& args, const Segment& segment, int64_t begin, int64_t end)
      : coding_(args.coding),
        segment_(segment),
        message_(args.message),
        row_bits_(reinterpret_cast<const uint32_t*>(message_ + segment.rows_offset())),
        are_all_live_(are_live(segment, row_bits_, begin, end)),
        received_(args.received, coding_.code, segment, begin, end, 1),
        senders_(args.received.count),
        scale_(coding_.usable_scale()) {}

  int64_t values_sent() const { return values_sent_; }  // by the threshold code

  template <class T>
  MXOPS_INLINE void encode(const T* gradient, int64_t first, bool is_silent) {
    const int64_t index = first / kBlockValues;
    const int length = min<int64_t>(kBlockValues, segment_.count - first);
    out_ = message_ + segment_.block_offset(index);
    live_.find(segment_, are_all_live_ ? nullptr : row_bits_, index);
    if (is_silent || live_.count() == 0) return send_zeros();
    load_block(gradient + first, length, x_);
    send(first, length);
  }

 private:
  void send_zeros() const { std::memset(out_, 0, sizeof(Block)); }
  void send_non_finite() const { std::memset(out_, 0xFF, sizeof(Block)); }

  MXOPS_HOT __attribute__((noinline)) void send(int64_t first, int length) {
    for (int64_t m = 0; m < senders_; ++m) received_.add(m, first / kBlockValues, x_);
    const uint32_t largest = largest_bits(x_);
    if (largest >= core::kInfinityBits) return send_non_finite();
    if (coding_.code == Code::adaptive && largest == 0) return send_zeros();
    float* const residual = segment_.residual + first;
    alignas(64) float masked[kBlockValues];
    if (!live_.is_all()) load_block(residual, length, masked), live_.keep(masked, masked);
    send_two_bits(bit_cast<float>(largest), live_.is_all() ? residual : masked);
    if (!live_.is_all()) live_.copy(masked, residual, length);
  }

  MXOPS_INLINE void send_two_bits(float largest, float* residual) {
    const bool adaptive = coding_.code == Code::adaptive;
    const float share = core::residual_share(adaptive), scaled_share = scale_ * share;
    if (coding_.is_stale(bit_cast<float>(largest_bits(residual)), largest, scale_))
      std::fill_n(residual, kBlockValues, 0.0f);
    for_block<16>([&](int i, int v) {
      if (v == 0) prefetch(residual + i, kAhead * sizeof(float));
      store(x_ + i, load(x_ + i) + load(residual + i) * scaled_share);
    });
    const Spread spread = spread_of(x_, live_.count());
    if (!std::isfinite(spread.rms)) return send_non_finite();
    Block& out = *reinterpret_cast<Block*>(out_);
    const float cut = adaptive ? spread.cut() : coding_.threshold * scale_;
    out.header = adaptive ? adaptive_header(x_, live_.count(), spread) : bit_cast<uint32_t>(cut);
    pack(x_, cut, core::read_header(out.header, adaptive), 1 / scale_, 1 - share, residual, out);
    if (adaptive) return;
    Mask<float> minus_sent{};
    for_block<32>([&](int i, int) { minus_sent += abs(load(x_ + i)) >= cut; });
    values_sent_ -= sum_lanes(minus_sent);
  }

  const Coding coding_;
  const Segment& segment_;
  uint8_t* message_;
  const uint32_t* row_bits_;
  bool are_all_live_;
  BlockReader received_;
  int64_t senders_, values_sent_ = 0;
  float scale_;
  // About the current block.
  uint8_t* out_;
  LiveValues live_;
  alignas(64) float x_[kBlockValues];
};

template <class T>
void encode(const ExchangeEncode& args) {
  const T* bucket = static_cast<const T*>(args.bucket);
  // DDP discards the result for a parameter that no rank used, so nothing may be sent for it. The adaptive
  // code sees to that block by block. The threshold code pays out its residual there, as MXNet's does.
  const Scratch<bool> silent(args.segments.size());
  for (size_t s = 0; s < args.segments.size(); ++s) {
    const Segment& segment = args.segments[s];
    mark_live_rows<T>(args, segment);
    silent[s] = args.coding.code == Code::threshold && is_zero(bucket + segment.bucket_offset, segment.count);
  }
  const ExchangeDecode own{args.dtype,   args.segments, {args.message, 1, 0}, args.mean, args.coding.code,
                           args.divisor, nullptr};
  std::atomic<int64_t> sent = 0;
  std::atomic<bool> finite = true;
  for_segment_pieces(args.segments, [&](size_t s, int64_t begin, int64_t end) {
    const Segment& segment = args.segments[s];
    const T* gradient = bucket + segment.bucket_offset;
    Encoder encoder(args, segment, begin, end);
    Decoder<T> decoder(own, segment, begin, end);
    for (int64_t first = begin; first < end; first += kBlockValues) {
      if (segment.exact) {
        exact_mean(gradient, args.received, segment, first, min(first + kBlockValues, end), args.divisor,
                   reinterpret_cast<T*>(args.message + segment.message_offset));
      } else {
        encoder.encode(gradient, first, silent[s]);
      }
      if (args.mean) decoder.decode(first);
    }
    if (!decoder.was_finite()) finite = false;
    sent += encoder.values_sent();
  });
  if (sent) args.status->values_sent += sent;
  if (!finite) args.status->non_finite = 1;
}

}  // namespace

void run(Target, const ExchangeEncode& args) {
  visit_float(args.dtype, [&]<class T>(T) { encode<T>(args); });
}

void run(Target, const ExchangeDecode& args) {
  std::atomic<bool> finite = true;
  visit_float(args.dtype, [&]<class T>(T) {
    for_segment_pieces(args.segments, [&](size_t s, int64_t begin, int64_t end) {
      Decoder<T> decoder(args, args.segments[s], begin, end);
      for (int64_t first = begin; first < end; first += kBlockValues) decoder.decode(first);
      if (!decoder.was_finite()) finite = false;
    });
  });
  if (!finite) args.status->non_finite = 1;
}

}  // namespace mxops::cpu
