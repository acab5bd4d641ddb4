// One rank encodes, another merges that with its own gradient, and the first decodes the result.

#include "harness.h"

namespace {

constexpr int64_t kExact = 10, kLossScale = 4, kRanks = 3;

// What a block's values are sent as, by docs/distributed.md.
std::vector<Want> reference_block(const std::vector<double>& x, double threshold) {
  double squares = 0, low = 0, lows = 0;
  for (const double value : x) squares += value * value;
  const double cut = threshold ? threshold : std::sqrt(squares / x.size()) * 15 / 16;
  for (const double value : x) {
    if (std::abs(value) < cut) low += std::abs(value), ++lows;
  }
  low = threshold || !lows ? 0 : low / lows;
  const double high = threshold ? threshold : std::sqrt((squares - lows * low * low) / (x.size() - lows));
  std::vector<Want> sent;
  for (const double value : x) {
    const double size = !std::isfinite(squares) ? NAN : std::abs(value) >= cut ? high : low / 2;
    sent.push_back({std::copysign(size, value), size / 128});
  }
  return sent;
}

struct Rank {
  Array bucket, residual;
  std::vector<Segment> segments;
  std::vector<uint8_t> message;
  ExchangeStatus status{};

  // `count` coded segments of `length` values, then an exact one.
  Rank(DType dtype, int64_t count, int64_t length, double size)
      : bucket(Array::random(dtype, count * length + kExact)),
        residual(Array::random(DType::float32, count * length)) {
    for (int64_t i = 0; i < residual.size; ++i)
      bucket.set(i, bucket[i] * size), residual.set(i, residual[i] * size);
    const int64_t bytes = ceil_div(length, 256) * 68;
    for (int64_t s = 0; s < count; ++s)
      segments.push_back(
          {s * length, length, s * bytes, false, static_cast<float*>(residual.data()) + s * length});
    segments.push_back({count * length, kExact, count * bytes, true, nullptr});
    message.assign(count * bytes + kExact * size_of(dtype), 0x7B);
  }

  Array decoded(Messages messages, bool adaptive, int64_t divisor) {
    const Array out(bucket.dtype, bucket.size);
    call(ExchangeDecode{bucket.dtype, segments, messages, out.data(), adaptive, divisor, &status});
    return out;
  }

  // In float32, whatever the bucket's dtype.
  Array sent(bool adaptive) {
    const Array out(DType::float32, residual.size);
    call(ExchangeDecode{out.dtype,
                        std::span(segments).first(segments.size() - 1),
                        {message.data(), 1, 0},
                        out.data(),
                        adaptive,
                        1,
                        &status});
    return out;
  }

  // With another rank, it merges that one's message.
  void encode_and_check(float threshold, Rank* other) {
    const Array gradient = bucket, before = residual,
                theirs = other ? other->sent(true) : Array(DType::float32, 0);
    call(ExchangeEncode{bucket.dtype,
                        segments,
                        bucket.data(),
                        {other ? other->message.data() : nullptr, !!other, 0},
                        message.data(),
                        threshold,
                        kLossScale,
                        other ? kRanks : 1,
                        &status,
                        other ? bucket.data() : nullptr});
    add_to_digest(message.data(), message.size());

    const auto fresh = [&](int64_t i) {
      return rounded(DType::float32, gradient[i]) + (other ? theirs[i] : 0);
    };
    std::vector<Want> want;
    for (const Segment& segment : std::span(segments).first(segments.size() - 1)) {
      for (int64_t first = 0; first < segment.count; first += 256) {
        std::vector<double> x;
        bool silent = true;
        for (int64_t j = first; j < std::min(first + 256, segment.count); ++j) {
          const int64_t i = segment.bucket_offset + j;
          x.push_back(fresh(i) + before[i] * kLossScale / (threshold ? 1 : 4));
          silent &= fresh(i) == 0;
        }
        for (const Want value : reference_block(x, threshold * kLossScale))
          want.push_back(silent ? Want{0} : value);
      }
    }
    const Array got = sent(threshold == 0);
    unsigned long long nonzero = 0;
    expect("exchange: what is sent", got,
           [&](int64_t i) { return nonzero += std::abs(got[i]) > 0, want[i]; });
    expect("exchange: the count", status.values_sent == (threshold ? nonzero : 0));
    expect("exchange: nothing is lost", residual, [&](int64_t i) {
      if (std::isnan(got[i])) return Want{before[i]};
      return Want{before[i] + (fresh(i) - got[i]) / kLossScale,
                  1e-6 * (std::abs(before[i]) + std::abs(fresh(i)) + std::abs(got[i]))};
    });
  }
};

void check(DType dtype, int64_t count, int64_t length, float threshold, double size = 1, double last = 1) {
  Rank first(dtype, count, length, size), second(dtype, count, length, size);
  const int64_t coded = count * length;
  first.bucket.set(coded - 1, last * size);
  for (int64_t i = 0; count > 1 && i < length; ++i) first.bucket.set(i, 0), second.bucket.set(i, 0);
  const Array own = second.bucket;
  first.encode_and_check(threshold, nullptr);
  second.encode_and_check(threshold, threshold ? nullptr : &first);

  std::vector<uint8_t> gathered = second.message;
  gathered.insert(gathered.end(), first.message.begin(), first.message.end());
  const Array mean =
      first.decoded({gathered.data(), threshold ? 2 : 1, int64_t(first.message.size())}, !threshold, kRanks);
  const Array ours = second.sent(!threshold), theirs = first.sent(!threshold);
  expect("exchange: the mean", mean, [&](int64_t i) {
    if (i >= coded)
      return Want{threshold ? own[i] : (own[i] + first.bucket[i]) / kRanks, 16 * epsilon(dtype)};
    const double want = (ours[i] + (threshold ? theirs[i] : 0)) / kRanks;
    return Want{want, 1e-6 * std::abs(want)};
  });
  if (!threshold)
    expect("exchange: the owner's mean", second.bucket, [&](int64_t i) { return Want{mean[i]}; });
  expect("exchange: the flag", first.status.non_finite == !std::isfinite(last));
}

}  // namespace

void test_exchange() {
  for (const DType dtype : kFloats) {
    for (const float threshold : {0.0f, 1.5f}) {
      for (const int64_t length : {1, 19, 256, 33'001}) check(dtype, 1, length, threshold);
      check(dtype, 70, 300, threshold);
      check(dtype, 1, 600, threshold, 1, INFINITY);
    }
    if (dtype != DType::float16) check(dtype, 1, 600, 0, 0x1p-100), check(dtype, 1, 600, 0, 0x1p100);
  }
}
