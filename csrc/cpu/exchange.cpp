#include "kernel/exchange.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "cpu/exchange_block.h"
#include "cpu/parallel.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 64;  // blocks

// Shares out the segments' values by whole blocks, and calls `f(segment's index, first value, end)`.
template <class F>
void for_segment_pieces(std::span<const Segment> segments, F f) {
  int64_t blocks = 0;
  for (const Segment& segment : segments) blocks += ceil_div(segment.count, kBlockValues);
  parallel_for(blocks, kGrain, [&](int64_t begin, int64_t end) {
    for (size_t s = 0; end > 0; ++s) {
      const int64_t own = ceil_div(segments[s].count, kBlockValues);
      if (begin < own)
        f(s, max<int64_t>(begin, 0) * kBlockValues, min(end * kBlockValues, segments[s].count));
      begin -= own;
      end -= own;
    }
  });
}

template <class Element>
const Element* in_message(const Messages& messages, int64_t which, const Segment& segment) {
  return reinterpret_cast<const Element*>(messages.data + which * messages.pitch + segment.message_offset);
}

// Each of these returns whether all it wrote was finite.

template <class T>
MXOPS_HOT bool copy_exact(const T* from, T* to, int64_t count) {
  std::memcpy(to, from, count * sizeof(T));
  return sum_vectors<T>(count, [&](int64_t i, auto extent) { return load(from + i, extent) * 0; }) == 0;
}

template <class T>
MXOPS_HOT __attribute__((noinline)) bool decode_block(const ExchangeDecode& args, const Segment& segment,
                                                      int64_t index, T* out) {
  bool finite = true;
  alignas(64) float sums[kBlockValues];
  for (int64_t m = 0, last = args.received.count - 1; m <= last; ++m) {
    const Block& block = in_message<Block>(args.received, m, segment)[index];
    finite &= block.header != core::kNonFinite;
    const Magnitudes whole = core::read_header(block.header, args.adaptive);
    const Magnitudes share{whole.high / args.divisor, whole.low / args.divisor};
    if (last == 0) {
      unpack(block, share, [&](int i, Floats v) { store_floats(out + i, v); });
      break;
    }
    unpack(block, share, [&](int i, Floats v) {
      if (m) v += load(sums + i);
      m == last ? store_floats(out + i, v) : store(sums + i, v);
    });
  }
  return finite;
}

template <class T>
bool decode(const ExchangeDecode& args, const Segment& segment, int64_t begin, int64_t end) {
  T* out = static_cast<T*>(args.bucket) + segment.bucket_offset;
  if (segment.exact)
    return copy_exact(in_message<T>(args.received, 0, segment) + begin, out + begin, end - begin);
  bool finite = true;
  for (int64_t i = begin; i < end; i += kBlockValues) {
    T padded[kBlockValues];
    const bool whole = i + kBlockValues <= end;
    for (size_t byte = 0; byte < sizeof(padded); byte += 64) prefetch(out + i, 4 * sizeof(padded) + byte);
    finite &= decode_block(args, segment, i / kBlockValues, whole ? out + i : padded);
    if (!whole) std::copy_n(padded, end - i, out + i);
  }
  return finite;
}

template <class T>
class Encoder {
 public:
  explicit Encoder(const ExchangeEncode& args) : args_(args), bucket_(static_cast<const T*>(args.bucket)) {}

  void run() const {
    // DDP discards the result for a parameter that no rank used, so nothing may be sent for it. The adaptive
    // code sees to that block by block. The threshold code leaves out only whole parameters, to stay MXNet's.
    const Scratch<bool> silent(args_.segments.size());
    for (size_t s = 0; s < args_.segments.size(); ++s)
      silent[s] = args_.threshold > 0 && is_zero(args_.segments[s]);
    const ExchangeDecode own{args_.dtype, args_.segments,       {args_.message, 1, 0},
                             args_.mean,  args_.threshold == 0, args_.divisor,
                             nullptr};
    std::atomic<int64_t> sent = 0;
    std::atomic<bool> finite = true;
    for_segment_pieces(args_.segments, [&](size_t s, int64_t begin, int64_t end) {
      const Segment& segment = args_.segments[s];
      int64_t sent_here = 0;
      for (int64_t first = begin; first < end; first += kBlockValues) {
        const int64_t last = min(first + kBlockValues, end);
        if (segment.exact) {
          exact(segment, first, last);
        } else {
          sent_here += block(segment, first, last - first, silent[s]);
        }
        if (args_.mean && !decode<T>(own, segment, first, last)) finite = false;
      }
      sent += sent_here;
    });
    if (sent) args_.status->values_sent += sent;
    if (!finite) args_.status->non_finite = 1;
  }

 private:
  bool is_zero(const Segment& segment) const {
    const T* gradient = bucket_ + segment.bucket_offset;
    int64_t i = 0;
    for (; i + kLanes<T> <= segment.count; i += kLanes<T>) {
      if (movemask(load(gradient + i) != 0)) return false;
    }
    return i == segment.count || !movemask(load(gradient + i, Partial{int(segment.count - i)}) != 0);
  }

  MXOPS_HOT void exact(const Segment& segment, int64_t begin, int64_t end) const {
    const T* gradient = bucket_ + segment.bucket_offset;
    T* out = reinterpret_cast<T*>(args_.message + segment.message_offset);
    const Acc<T> divisor = args_.divisor;
    for_each_vector<T>(begin, end, [&](int64_t i, auto extent) {
      auto mean =
          load(gradient + i, extent) / divisor;  // divided first, as DDP does, so that it cannot overflow
      for (int64_t m = 0; m < args_.received.count; ++m) {
        mean += load(in_message<T>(args_.received, m, segment) + i, extent) / divisor;
      }
      store(out + i, mean, extent);
    });
  }

  // Returns how many values the threshold code sent.
  int block(const Segment& segment, int64_t first, int count, bool silent) const {
    const int64_t index = first / kBlockValues;
    const T* gradient = bucket_ + segment.bucket_offset + first;
    float* residual = segment.residual + first;
    Block& out = reinterpret_cast<Block*>(args_.message + segment.message_offset)[index];
    if (silent) {
      fill_block(out, 0);
      return 0;
    }
    if (count == kBlockValues) return encode(segment, index, gradient, residual, count, out);
    T padded_gradient[kBlockValues] = {};
    float padded_residual[kBlockValues] = {};
    std::copy_n(gradient, count, padded_gradient);
    std::copy_n(residual, count, padded_residual);
    const int sent = encode(segment, index, padded_gradient, padded_residual, count, out);
    std::copy_n(padded_residual, count, residual);
    return sent;
  }

  // Writes what a block offers to `x`, and returns whether any rank has a gradient other than 0 there.
  MXOPS_INLINE bool gather(const Segment& segment, int64_t index, const T* gradient, const float* residual,
                           float* x) const {
    const float scale = args_.loss_scale * core::residual_share(args_.threshold == 0);
    Words fresh_bits{};
    for_block<16>([&](int i, int v) {
      constexpr int64_t kAhead = 2 * kBlockValues;
      if (v == 0) prefetch(gradient + i, kAhead * sizeof(T)), prefetch(residual + i, kAhead * sizeof(float));
      const Floats fresh = load_floats(gradient + i);
      fresh_bits |= Words(fresh);
      store(x + i, fresh + load(residual + i) * scale);
    });
    bool anything_new = movemask(fresh_bits << 1 != 0);
    for (int64_t m = 0; m < args_.received.count; ++m) {
      const Block& theirs = in_message<Block>(args_.received, m, segment)[index];
      if (theirs.header == 0) continue;
      anything_new = true;
      unpack(theirs, core::read_header(theirs.header, /*adaptive=*/true),
             [&](int i, Floats v) { store(x + i, load(x + i) + v); });
    }
    return anything_new;
  }

  MXOPS_HOT __attribute__((noinline)) int encode(const Segment& segment, int64_t index, const T* gradient,
                                                 float* residual, int count, Block& out) const {
    const bool adaptive = args_.threshold == 0;
    alignas(64) float x[kBlockValues];
    if (!gather(segment, index, gradient, residual, x) && adaptive) {
      fill_block(out, 0);
      return 0;
    }
    if (count < kBlockValues)
      std::fill(x + count, x + kBlockValues, 0.0f);  // padding arrives as the low magnitude
    const Spread spread = spread_of(x, count);
    if (!std::isfinite(spread.rms)) {
      fill_block(out, core::kNonFinite);
      return 0;
    }
    const float cut = adaptive ? spread.cut() : args_.threshold * args_.loss_scale;
    out.header = adaptive ? adaptive_header(x, count, spread) : bit_cast<uint32_t>(cut);
    pack(x, cut, core::read_header(out.header, adaptive), 1 / args_.loss_scale,
         1 - core::residual_share(adaptive), residual, out);
    Mask<float> minus_sent{};
    if (!adaptive) for_block<32>([&](int i, int) { minus_sent += abs(load(x + i)) >= cut; });
    return -sum_lanes(minus_sent);
  }

  const ExchangeEncode& args_;
  const T* bucket_;
};

}  // namespace

void run(Target, const ExchangeEncode& args) {
  visit_float(args.dtype, [&]<class T>(T) { Encoder<T>(args).run(); });
}

void run(Target, const ExchangeDecode& args) {
  std::atomic<bool> finite = true;
  visit_float(args.dtype, [&]<class T>(T) {
    for_segment_pieces(args.segments, [&](size_t s, int64_t begin, int64_t end) {
      if (!decode<T>(args, args.segments[s], begin, end)) finite = false;
    });
  });
  if (!finite) args.status->non_finite = 1;
}

}  // namespace mxops::cpu
