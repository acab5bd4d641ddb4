#include "harness.h"

void test_product() {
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
