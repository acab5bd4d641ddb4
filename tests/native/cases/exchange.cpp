// One rank encodes, another merges that with its own gradient, and the first decodes the result.

#include <set>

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

constexpr float kScale = kLossScale, kReach = 16;

struct Shape {
  int64_t count, length, row_length = 0;  // `count` coded segments of `length` values, then an exact one
};

struct Rank {
  Code code;
  Shape shape;
  Array bucket, residual;
  std::vector<Segment> segments;
  std::vector<uint8_t> message;
  ExchangeStatus status{};

  // With rows, every `gap`th has no gradient.
  Rank(DType dtype, Code code, Shape shape, double size, int gap)
      : code(code),
        shape(shape),
        bucket(Array::random(dtype, shape.count * shape.length + kExact)),
        residual(Array::random(DType::float32, shape.count * shape.length)) {
    int64_t bytes = 0;
    for (int64_t s = 0; s < shape.count; ++s) {
      float* held = static_cast<float*>(residual.data()) + s * shape.length;
      segments.push_back(
          {s * shape.length, shape.length, bytes, false, held, shape.row_length, 256 * (s + 1)});
      bytes = segments[s].rows_offset() + 4 * ceil_div(segments[s].rows(), 32);
    }
    segments.push_back({residual.size, kExact, bytes, true, nullptr});
    message.assign(bytes + kExact * size_of(dtype), 0x7B);
    for (int64_t i = 0; i < residual.size; ++i) {
      bucket.set(i, shape.row_length && row(i) % gap == 0 ? 0 : bucket[i] * size);
      residual.set(i, residual[i] * size * (i % shape.length / 256 == 3 ? 1000 : 1));
    }
  }

  // A number that only the values of one row of one segment share.
  int64_t row(int64_t i) const {
    const int64_t s = i / shape.length;
    return s * 1'000'000 + (shape.row_length ? (segments[s].first + i % shape.length) / shape.row_length : 0);
  }

  Array decoded(Messages messages, int64_t divisor, const void* own = nullptr) {
    const Array out(bucket.dtype, bucket.size);
    call(ExchangeDecode{bucket.dtype, segments, messages, out.data(), code, divisor, &status, own});
    return out;
  }

  // In float32, whatever the bucket's dtype.
  Array sent() {
    const Array out(DType::float32, residual.size);
    const auto coded = std::span(segments).first(shape.count);
    call(ExchangeDecode{out.dtype, coded, {message.data(), 1, 0}, out.data(), code, 1, &status});
    return out;
  }

  // With another rank, it merges that one's message.
  void encode_and_check(float threshold, Rank* other) {
    const Array gradient = bucket, theirs = other ? other->sent() : Array(DType::float32, 0);
    Array before = residual;
    const Messages received{other ? other->message.data() : nullptr, !!other, 0};
    call(ExchangeEncode{bucket.dtype,
                        segments,
                        bucket.data(),
                        received,
                        message.data(),
                        {code, threshold, kReach, &kScale},
                        other ? kRanks : 1,
                        &status,
                        other ? bucket.data() : nullptr});
    add_to_digest(message.data(), message.size());

    const auto fresh = [&](int64_t i) {
      return rounded(DType::float32, gradient[i]) + (other ? theirs[i] : 0);
    };
    std::set<int64_t> live_rows;
    for (int64_t i = 0; i < residual.size; ++i) {
      if (fresh(i) != 0) live_rows.insert(row(i));
    }
    const Array got = sent();
    std::vector<Want> want(residual.size, {0});
    for (int64_t first = 0, end; first < residual.size; first = end) {
      end = std::min(first + 256, (first / shape.length + 1) * shape.length);
      std::vector<int64_t> live;
      double largest = 0, held = 0, squares = 0;
      for (int64_t i = first; i < end; ++i) {
        if (!live_rows.contains(row(i))) continue;
        live.push_back(i);
        largest = std::max(largest, std::abs(fresh(i))), held = std::max(held, std::abs(before[i]));
        squares += fresh(i) * fresh(i);
      }
      if (squares != 0 || threshold) {
        const bool is_stale =
            std::isfinite(squares) && held * kScale > kReach * std::max<double>(largest, threshold * kScale);
        std::vector<double> x;
        for (const int64_t i : live) {
          if (is_stale) before.set(i, 0);
          x.push_back(fresh(i) + before[i] * kScale / (threshold ? 1 : 4));
        }
        const auto sizes = reference_block(x, threshold * kScale);
        for (size_t k = 0; k < live.size(); ++k) want[live[k]] = sizes[k];
      }
    }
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

void check(DType dtype, Code code, Shape shape, double size = 1, double last = 1) {
  const float threshold = code == Code::threshold ? 1.5f : 0;
  Rank first(dtype, code, shape, size, 2), second(dtype, code, shape, size, 3);
  const int64_t coded = first.residual.size;
  first.bucket.set(coded - 1, last * size);
  for (int64_t i = 0; shape.count > 1 && i < shape.length; ++i)
    first.bucket.set(i, 0), second.bucket.set(i, 0);
  const Array own = second.bucket;
  first.encode_and_check(threshold, nullptr);
  second.encode_and_check(threshold, threshold ? nullptr : &first);

  std::vector<uint8_t> gathered = second.message;
  gathered.insert(gathered.end(), first.message.begin(), first.message.end());
  const Array mean =
      first.decoded({gathered.data(), threshold ? 2 : 1, int64_t(first.message.size())}, kRanks);
  const Array ours = second.sent(), theirs = first.sent();
  const auto mean_of = [&](int64_t i, double a, double b) {
    if (i >= coded) return Want{(own[i] + first.bucket[i]) / kRanks, 16 * epsilon(dtype)};
    return Want{(a + b) / kRanks, 1e-6 * (std::abs(a) + std::abs(b))};
  };
  expect("exchange: the mean", mean, [&](int64_t i) {
    return i < coded ? mean_of(i, ours[i], threshold ? theirs[i] : 0) : mean_of(i, 0, 0);
  });
  if (!threshold)
    expect("exchange: the owner's mean", second.bucket, [&](int64_t i) { return Want{mean[i]}; });
  expect("exchange: the flag", first.status.non_finite == !std::isfinite(last));
  expect("exchange: the mean with uncoded values",
         first.decoded({first.message.data(), 1, 0}, kRanks, own.data()),
         [&](int64_t i) { return mean_of(i, own[i], i < coded ? theirs[i] : 0); });
}

}  // namespace

void test_exchange() {
  for (const DType dtype : kFloats) {
    for (const Code code : {Code::threshold, Code::adaptive}) {
      for (const int64_t length : {1, 19, 256}) check(dtype, code, {1, length});
      check(dtype, code, {1, 600}, 1, INFINITY);
      check(dtype, code, {2, 1100, 96});
      if (dtype != DType::float32) continue;
      check(dtype, code, {1, 17'001});
      check(dtype, code, {34, 300});
      for (const int64_t row_length : {1, 7, 256, 700}) check(dtype, code, {2, 2100, row_length});
      if (code != Code::threshold)
        check(dtype, code, {1, 600}, 0x1p-100), check(dtype, code, {1, 600}, 0x1p100);
    }
  }
}
