#include "harness.h"

namespace {

double reference(Binary op, double a, double b) {
  switch (op) {
    case Binary::add:
      return a + b;
    case Binary::sub:
      return a - b;
    case Binary::mul:
      return a * b;
    case Binary::div:
      return a / b;
    case Binary::maximum:
      return std::isnan(a) || std::isnan(b) ? NAN : std::max(a, b);
    case Binary::minimum:
      return std::isnan(a) || std::isnan(b) ? NAN : std::min(a, b);
    case Binary::power:
      return std::pow(a, b);
    default:
      return std::hypot(a, b);
  }
}

void forward(DType dtype, Binary op, const Layout<2>& layout, int64_t b_size,
             const std::function<int64_t(int64_t)>& b_offset) {
  if (is_integer(dtype) && !has_integer_kernel(op)) return;
  const Array a = Array::random(dtype, layout.numel, true, op == Binary::sub),
              b = Array::random(dtype, b_size, true);
  const Array out(dtype, layout.numel);
  call(Broadcast{op, dtype, layout, a.data(), b.data(), out.data(), /*bypass_cache=*/random_below(2) == 0});
  expect("broadcast", out, [&](int64_t i) {
    const double want = reference(op, a[i], b[b_offset(i)]);
    if (op >= Binary::power) return Want{want, 2 * epsilon(dtype) * std::abs(want)};
    return Want{is_integer(dtype) ? want : rounded(accumulator(dtype), want)};
  });
}

void backward(DType dtype, const Broadcasting& shapes, bool with_factor) {
  const Array grad = Array::random(dtype, shapes.single.numel), factor = Array::random(dtype, grad.size);
  std::vector<Want> want(shapes.size);
  for (int64_t i = 0; i < grad.size; ++i) {
    const double term = with_factor ? grad[i] * factor[i] : grad[i];
    Want& sum = want[shapes.offset(i)];
    sum = {sum.value + term, sum.slack + 4 * epsilon(dtype) * std::abs(term)};
  }
  const Array sums(accumulator(dtype), shapes.size);
  call(BroadcastBackward{dtype, shapes.single, grad.data(), with_factor ? factor.data() : nullptr,
                         sums.data()});
  expect("broadcast backward", sums, [&](int64_t i) { return want[i]; });
}

}  // namespace

void test_broadcast() {
  int turn = 0;
  for (const DType dtype : kNumbers) {
    for (const AxisSplit shape : kShapes) {
      for (const bool lacks_middle : {false, true}) {
        const Broadcasting shapes(shape, lacks_middle);
        forward(dtype, Binary(turn++ % 9 % 8), shapes.pair, shapes.size,
                [&](int64_t i) { return shapes.offset(i); });
        if (!is_integer(dtype)) backward(dtype, shapes, turn % 3);
      }
    }
    Layout<2> transposed;
    transposed.add_outer_axis(24, {1, 37});
    transposed.add_outer_axis(37, {24, 1});
    for (int op = 0; op <= int(Binary::hypot); ++op)
      forward(dtype, Binary(op), transposed, transposed.numel,
              [](int64_t i) { return i % 24 * 37 + i / 24; });
    // More axes than CUDA's quick indexer takes. The second operand has every other one.
    Layout<2> deep;
    for (int axis = 0; axis < 6; ++axis) deep.add_outer_axis(2, {1 << axis, axis % 2 << axis / 2});
    for (const Binary op : {Binary::mul, Binary::hypot})
      forward(dtype, op, deep, 8, [](int64_t i) { return (i >> 1 & 1) | (i >> 2 & 2) | (i >> 3 & 4); });
  }
}
