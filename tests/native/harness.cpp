// Runs the families of cases that are named, or all of them. The last line holds the counts and the digest.
#include "harness.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "cpu/parallel.h"

// Three pretend threads, last first.
int cpu::max_threads() { return 3; }
void cpu::run_parallel(int64_t count, int64_t, void (*body)(const void*, int64_t, int64_t),
                       const void* context) {
  const int64_t share = ceil_div(count, 3);
  for (int64_t first = (count - 1) / share * share; first >= 0; first -= share)
    body(context, first, std::min(first + share, count));
}

const std::vector<AxisSplit> kShapes = {{1, 1, 1},     {70, 3, 1},   {35, 17, 1},  {40, 32, 1},
                                        {11, 100, 1},  {5, 301, 1},  {3, 1504, 1}, {5, 8200, 1},
                                        {1, 33001, 1}, {3, 21, 75},  {2, 300, 19}, {2, 2100, 3},
                                        {1100, 2, 2},  {2, 3, 1104}, {1, 1100, 8}};

namespace {

std::mt19937 random_bits;
int passed, failed;
uint32_t digest = 2166136261u;

double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  const double size = exponent == 31 ? (mantissa ? NAN : INFINITY)
                      : exponent     ? (1024 + mantissa) * 0x1p-25 * (1 << exponent)
                                     : mantissa * 0x1p-24;
  return bits >> 15 ? -size : size;
}

uint16_t to_half(double value) {
  const double size = std::abs(value);
  const int exponent = size < 0x1p-14 || !(size < 65520) ? -14 : std::ilogb(size);
  const int bits = std::isnan(size) ? 0x7E00
                   : size >= 65520
                       ? 0x7C00
                       : (exponent + 14) * 1024 + int(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return bits | std::signbit(value) << 15;
}

uint16_t to_bfloat(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 | bits >> 16 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

double read(DType dtype, const void* from) {
  double value = 0;
  visit_number(dtype, [&]<class T>(T) {
    const T stored = *static_cast<const T*>(from);
    if constexpr (std::is_same_v<T, Half>) value = from_half(stored.bits);
    if constexpr (std::is_same_v<T, BFloat16>) value = bit_cast<float>(uint32_t(stored.bits) << 16);
    if constexpr (sizeof(T) > 2) value = stored;
  });
  return value;
}

void write(DType dtype, void* to, double value) {
  visit_number(dtype, [&]<class T>(T stored) {
    if constexpr (std::is_same_v<T, Half>) stored.bits = to_half(value);
    if constexpr (std::is_same_v<T, BFloat16>) stored.bits = to_bfloat(value);
    if constexpr (sizeof(T) > 2) stored = value;
    std::memcpy(to, &stored, sizeof(T));
  });
}

}  // namespace

int size_of(DType dtype) {
  return dtype == DType::float64 || dtype == DType::int64   ? 8
         : dtype == DType::float32 || dtype == DType::int32 ? 4
                                                            : 2;
}

double epsilon(DType dtype) { return dtype == DType::float64 ? 0x1p-52 : 0x1p-23; }

double rounded(DType dtype, double value) {
  alignas(8) uint8_t bytes[8];
  write(dtype, bytes, value);
  return read(dtype, bytes);
}

uint32_t random_below(uint32_t limit) { return random_bits() % limit; }

Array::Array(DType dtype, int64_t size, bool skewed)
    : dtype(dtype), size(size), skew_(skewed * size_of(dtype)), bytes_(skew_ + size * size_of(dtype), 0x7B) {}

Array Array::random(DType dtype, int64_t size, bool special, bool skewed) {
  Array array(dtype, size, skewed);
  const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 3e-6};
  for (int64_t i = 0; i < size; ++i) {
    const bool is_special = special && !is_integer(dtype) && random_below(64) == 0;
    array.set(i, is_special ? specials[random_below(7)] : (int(random_below(2001)) - 1000) / 128.0);
  }
  return array;
}

double Array::operator[](int64_t i) const { return read(dtype, &bytes_[skew_ + i * size_of(dtype)]); }
void Array::set(int64_t i, double value) { write(dtype, &bytes_[skew_ + i * size_of(dtype)], value); }

std::vector<double> Array::values() const {
  std::vector<double> all(size);
  for (int64_t i = 0; i < size; ++i) all[i] = (*this)[i];
  return all;
}

void expect(const char* name, bool holds) {
  if (!holds) std::printf("failed: %s\n", name);
  ++(holds ? passed : failed);
}

void expect(const char* name, const Array& got, const std::function<Want(int64_t)>& want_at) {
  for (int64_t i = 0; i < got.size; ++i) {
    const Want want = want_at(i);
    const double value = got[i], slack = std::isfinite(want.value) ? want.slack : 0;
    if (value == want.value || (std::isnan(value) && std::isnan(want.value))) continue;
    if (rounded(got.dtype, want.value - slack) <= value && value <= rounded(got.dtype, want.value + slack))
      continue;
    std::printf("dtype %d, element %lld of %lld: got %.17g, not %.17g\n", int(got.dtype), (long long)i,
                (long long)got.size, value, want.value);
    return expect(name, false);
  }
  expect(name, true);
}

void add_to_digest(const void* bytes, size_t count) {
  for (size_t i = 0; i < count; ++i) digest = (digest ^ static_cast<const uint8_t*>(bytes)[i]) * 16777619u;
}

Broadcasting::Broadcasting(AxisSplit shape, bool lacks_middle) : shape_(shape), lacks_middle_(lacks_middle) {
  const int64_t sizes[] = {shape.inner, shape.n, shape.outer};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = axis == lacks_middle ? 0 : std::exchange(size, size * sizes[axis]);
    pair.add_outer_axis(sizes[axis], {pair.numel, stride});
    single.add_outer_axis(sizes[axis], {stride});
  }
}

int64_t Broadcasting::offset(int64_t position) const {
  const int i = position, inner = shape_.inner, n = shape_.n;
  return lacks_middle_ ? i / (n * inner) * inner + i % inner : i / inner;
}

int main(int argc, char** argv) {
  std::map<std::string, void (*)()> families{{"broadcast", test_broadcast},
                                             {"dropout", test_dropout},
                                             {"exchange", test_exchange},
                                             {"exp", test_exp},
                                             {"softmax", test_softmax},
                                             {"sparse", test_sparse},
                                             {"topk", test_topk},
                                             {"two_bit", test_two_bit},
                                             {"scaled_code", test_scaled_code}};
#ifndef TEST_CUDA
  families.insert({{"attention", test_attention},
                   {"multinomial", test_multinomial},
                   {"pointwise", test_pointwise},
                   {"product", test_product},
                   {"quantized", test_quantized},
                   {"rows", test_rows},
                   {"search", test_search},
                   {"sort", test_sort},
                   {"convolution", test_convolution},
                   {"tokens", test_tokens}});
#endif
  for (const auto& [name, test] : families) {
    random_bits.seed(0);
    if (argc == 1 || std::find(argv + 1, argv + argc, name) != argv + argc) test();
  }
  std::printf("%d passed, %d failed, digest %08x\n", passed, failed, unsigned(digest));
  return failed || !passed;
}
