#include "harness.h"

void test_convolution() {
  using Method = Convolution::Method;
  struct Case {
    Method method;
    int64_t batch, channels, filters;
    Window down, across;
  };
  const Case all[] = {{Method::direct, 2, 3, 19, {9, 3, 2, 1}, {11, 5, 1, 2, 2}},
                      {Method::direct, 1, 64, 5, {4, 3, 1, 1}, {3, 3, 1, 1}},
                      {Method::direct, 1, 530, 70, {1}, {13}},
                      {Method::direct, 3, 7, 9, {23, 1, 2}, {25, 1, 2}},
                      {Method::winograd, 1, 70, 35, {6, 3, 1, 1}, {5, 3, 1, 1}},
                      {Method::winograd, 9, 3, 5, {19, 3}, {15, 3, 1, 2}},
                      {Method::depthwise, 2, 75, 75, {7, 3, 2, 1}, {6, 2}}};
  for (int turn = 0; const auto& [method, batch, channels, filters, down, across] : all) {
    const auto random = [](int64_t size) { return Array::random(DType::float32, size); };
    const auto floats = [](const Array& x) { return static_cast<float*>(x.data()); };
    const Array x = random(batch * down.inputs * across.inputs * channels);
    const Images images{floats(x), batch, channels, down, across};
    const int64_t depth = method == Method::depthwise ? 1 : channels, taps = images.taps();
    const Array weights = random(filters * depth * taps), scale = random(filters), shift = random(filters),
                residual = random(images.outputs() * filters), result(DType::float32, residual.size);
    const auto for_each_tap = [&](int64_t pixel, auto f) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = pixel / across.outputs(), y = down.input(row % down.outputs(), tap / across.taps),
                      column = across.input(pixel % across.outputs(), tap % across.taps);
        if (down.holds(y) && across.holds(column)) f(tap, images.at(row / down.outputs(), y, column));
      }
    };
    const bool channels_last = turn++ % 2;
    call(Convolution{method, images, filters, floats(weights), channels_last, floats(scale), floats(shift),
                     floats(residual), nullptr, Function::relu, floats(result)});
    expect("convolution", result, [&](int64_t at) {
      const int64_t filter = at % filters;
      double sum = 0;
      for_each_tap(at / filters, [&](int64_t tap, const float* pixel) {
        for (int64_t c = 0; c < depth; ++c) {
          sum += pixel[method == Method::depthwise ? filter : c] *
                 floats(weights)[filter * depth * taps + (channels_last ? tap * depth + c : c * taps + tap)];
        }
      });
      // Winograd's last transform multiplies rounded sums by up to 8.
      const int gain = method == Method::winograd ? 8 : 1;
      return Want{std::max(0.0, sum * scale[filter] + shift[filter] + residual[at]),
                  gain * 256 * depth * taps * epsilon(DType::float32)};
    });
    if (method != Method::depthwise) continue;
    call(MaxPool{images, floats(result)});
    expect("max pool", result, [&](int64_t at) {
      float most = -INFINITY;
      for_each_tap(at / filters,
                   [&](int64_t, const float* pixel) { most = std::max(most, pixel[at % filters]); });
      return Want{most, 0};
    });
  }
}
