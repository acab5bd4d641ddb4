#include "harness.h"

static void test_bytes(int64_t rows, int64_t columns, int64_t depth) {
  const auto random_bytes = [&](int64_t count) {
    std::vector<int32_t> quads(count * depth / 4);
    auto* bytes = reinterpret_cast<int8_t*>(quads.data());
    for (int64_t i = 0; i < count * depth; ++i) bytes[i] = i < depth ? -127 : int(random_below(255)) - 127;
    return quads;
  };
  const std::vector<int32_t> a = random_bytes(rows), b = random_bytes(columns);
  const auto check = [&](auto level) {
    const Array result(DType::int32, rows * columns);
    cpu::run(level,
             ByteProduct{rows, columns, depth, a.data(), b.data(), static_cast<int32_t*>(result.data())});
    expect("product of bytes", result, [&](int64_t at) {
      const auto* left = reinterpret_cast<const int8_t*>(a.data()) + at / columns * depth;
      const auto* right = reinterpret_cast<const int8_t*>(b.data()) + at % columns * depth;
      return Want{double(std::inner_product(left, left + depth, right, 0))};
    });
  };
  check(cpu::On<cpu::Isa::MXOPS_TARGET>{});
#ifdef TEST_DOT_LEVEL
  check(cpu::On<cpu::Isa::TEST_DOT_LEVEL>{});
#endif
}

void test_product() {
  test_bytes(1, 1, 4), test_bytes(15, 70, 100);
  struct Sizes {
    int64_t batch, rows, columns, depth;
  };
  // Thin either way, then blocked: one step of depth, several, and several slabs.
  const Sizes all[] = {{1, 1, 1, 1},     {2, 1, 101, 37},  {1, 7, 199, 50}, {1, 16, 600, 19},
                       {3, 103, 5, 21},  {1, 2, 4, 8300},  {3, 25, 33, 9},  {1, 203, 17, 401},
                       {1, 18, 530, 20}, {1, 17, 17, 4700}};
  int turn = 0;
  for (const auto [batch, rows, columns, depth] : all) {
    for (int layout = 0; layout < 4; ++layout) {
      const DType dtype = std::array{DType::float32, DType::float16, DType::bfloat16}[turn++ % 3];
      const Array a = Array::random(dtype, batch * rows * depth, false, true),
                  b = Array::random(dtype, batch * depth * columns), bias = Array::random(dtype, columns),
                  result(dtype, batch * rows * columns);
      const Matrices left =
          layout & 1 ? Matrices{a.data(), rows * depth, 1, rows} : Matrices{a.data(), rows * depth, depth, 1};
      const Matrices right = layout & 2 ? Matrices{b.data(), depth * columns, 1, depth}
                                        : Matrices{b.data(), depth * columns, columns, 1};
      Product product{
          dtype,
          std::min(rows, columns) <= Product::kThin ? Product::Method::thin : Product::Method::blocked,
          batch,
          rows,
          columns,
          depth,
          left,
          right,
          {0.5, -2, {bias.data(), 0, 0, 1}},
          result.data()};
      const bool rectifies = layout == 1;
      if (rectifies) product.epilogue.activation = Function::relu;
      std::vector<float> panels;
      if (batch == 1 && layout % 2) {
        int64_t width;
        call(PanelColumns{&width});
        panels.resize(round_up(columns, width) * depth);
        call(PackPanels{dtype, depth, columns, right, panels.data()});
        product.method = Product::Method::blocked, product.panels = panels.data();
      }
      call(product);
      const std::vector<double> first = a.values(), second = b.values();
      expect("product", result, [&](int64_t at) {
        const int64_t n = at / columns / rows, i = at / columns % rows, j = at % columns;
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          sum += first[n * left.batch_stride + i * left.row_stride + k * left.column_stride] *
                 second[n * right.batch_stride + k * right.row_stride + j * right.column_stride];
        }
        return Want{std::max(0.5 * sum - 2 * bias[j], rectifies ? 0 : -1e300), 16 * depth * epsilon(dtype)};
      });
    }
  }
}
