#include "harness.h"

static void test_quantized_shape(int bits, DType dtype, int64_t count, int64_t rows, int64_t columns) {
  QuantizedMatrix matrix{bits, rows, columns, nullptr, nullptr, nullptr, nullptr};
  std::vector<BFloat16> scales(matrix.panels() * matrix.blocks() * QuantizedMatrix::kPanelRows);
  std::vector<uint8_t> codes(scales.size() * bits * 4);
  matrix.codes = codes.data(), matrix.scales = scales.data();
  std::vector<float> centres(matrix.blocks() * QuantizedMatrix::kBlock), spreads = centres;
  matrix.centres = centres.data(), matrix.spreads = spreads.data();
  const Array weights = Array::random(dtype, rows * columns), decoded(DType::float32, rows * columns);
  call(QuantizeMatrix{dtype, weights.data(), matrix});
  std::vector<int64_t> index(rows);
  std::iota(index.begin(), index.end(), 0);
  call(DequantizeRows{matrix, index.data(), rows, DType::float32, decoded.data()});
  expect("quantized weights", decoded, [&](int64_t i) { return Want{weights[i], bits == 8 ? 0.15 : 2.5}; });

  std::fill(spreads.begin(), spreads.end(), 0.5f);
  centres[0] = 3;
  call(DequantizeRows{matrix, index.data(), rows, DType::float32, decoded.data()});
  // Whole numbers whose first in each block sets a scale of 1 are not rounded. A block that is 64 times as
  // large gets a remainder.
  Array x(dtype, count * columns, true);
  for (int64_t i = 0; i < x.size; ++i) {
    const int k = i % columns;
    const int whole =
        k % 32 == 0 ? (bits == 8 ? 124 : 127) : int(random_below(32)) * (k % 16 < 2 || i % 3 ? -1 : 1);
    x.set(i, whole / (k / 32 == 1 && i / columns % 2 ? 16.0 : 1024.0));
  }
  const Array bias = Array::random(dtype, rows);
  const std::vector<double> left = x.values(), right = decoded.values();
  const auto check = [&](auto level) {
    const Array result(dtype, count * rows);
    cpu::run(level, QuantizedProduct{
                        dtype, count, rows, x.data(), matrix, {1, 1, {bias.data(), 0, 0, 1}}, result.data()});
    expect("quantized product", result, [&](int64_t at) {
      const double* row = &left[at / rows * columns];
      return Want{std::inner_product(row, row + columns, &right[at % rows * columns], bias[at % rows]), 5e-3};
    });
  };
  check(cpu::On<cpu::Isa::MXOPS_TARGET>{});
#ifdef TEST_DOT_LEVEL
  check(cpu::On<cpu::Isa::TEST_DOT_LEVEL>{});
#endif
}

void test_quantized() {
  for (const int bits : {8, 4}) {
    test_quantized_shape(bits, DType::float32, 1, 1, 1);
    test_quantized_shape(bits, DType::float32, 11, 150, 301);
    test_quantized_shape(bits, DType::bfloat16, 3, 48, 64);
    test_quantized_shape(bits, DType::float16, 601, 17, 35);
  }
}
