// The 4-bit code, on rows and columns of very different sizes.

#include "harness.h"

namespace {

void check_scaled(DType dtype, ScaledMatrix matrix, double size = 1, double last = 1) {
  const int64_t count = matrix.count(), pitch = round_up(matrix.bytes(), 4);
  const double range = dtype == DType::float16 ? 4 : 1024;
  const auto size_at = [&](int64_t i) {
    return size * (i / matrix.columns % 5 == 1 ? range : 1) * (i % matrix.columns % 7 == 2 ? range : 1);
  };
  Array values = Array::random(dtype, count);
  for (int64_t i = 0; i < count; ++i) values.set(i, i % 11 == 3 ? 0 : values[i] * size_at(i));
  values.set(count - 1, last * size_at(count - 1));
  std::vector<uint8_t> messages(pitch + matrix.bytes());
  for (const uint32_t m : {0, 1})
    call(ScaledEncode{dtype, matrix, values.data(), m << 20, &messages[m * pitch]});
  add_to_digest(messages.data(), messages.size());

  const auto decoded = [&](int64_t first, int64_t senders, const void* own, int64_t divisor) {
    const Array result(dtype, count);
    call(
        ScaledDecode{dtype, matrix, {&messages[first * pitch], senders, pitch}, own, divisor, result.data()});
    return result;
  };
  const Array one = decoded(0, 1, nullptr, 1), other = decoded(1, 1, nullptr, 1);
  expect("scaled code: each value", one, [&](int64_t i) {
    if (!std::isfinite(last) && i / matrix.columns == matrix.rows - 1) return Want{NAN};
    return Want{values[i], values[i] == 0 ? 0 : 8 * size_at(i)};
  });
  double errors = 0, squares = 0;
  for (int64_t i = 0; i < count - matrix.columns; ++i)
    errors += std::pow((one[i] - values[i]) / size_at(i), 2), squares += std::pow(values[i] / size_at(i), 2);
  expect("scaled code: the error", errors <= 0.04 * squares);
  expect("scaled code: the mean", decoded(0, 2, values.data(), 3), [&](int64_t i) {
    const double rounding = size_of(dtype) == 2 ? 0x1p-8 : 1e-6;  // of the two that were decoded alone
    return Want{(values[i] + one[i] + other[i]) / 3, 32 * size_at(i) * rounding};
  });
}

}  // namespace

void test_scaled_code() {
  for (const DType dtype : kFloats) {
    for (const ScaledMatrix matrix : {ScaledMatrix{1, 1}, {300, 1}, {1, 300}, {70, 19}, {9, 256}})
      check_scaled(dtype, matrix);
    check_scaled(dtype, {20, 50}, 1, INFINITY), check_scaled(dtype, {40, 1}, 1, NAN);
  }
  check_scaled(DType::float32, {131, 277});
  check_scaled(DType::float32, {20, 50}, 0x1p-100), check_scaled(DType::float32, {20, 50}, 0x1p100);
}
