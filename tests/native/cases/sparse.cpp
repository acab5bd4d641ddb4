#include "harness.h"

namespace {

struct Matrix {
  std::vector<int64_t> row_of;
  Array crow, col{DType::int32, 0};
  int64_t columns;

  // Row 1 is long, and some are empty.
  Matrix(DType index_type, int64_t rows, int64_t columns, int64_t longest)
      : crow(index_type, rows + 1), columns(columns) {
    crow.set(0, 0);
    for (int64_t row = 0; row < rows; ++row) {
      row_of.insert(row_of.end(), row == 1 ? longest : longest ? random_below(9) : 0, row);
      crow.set(row + 1, row_of.size());
    }
    col = Array(index_type, row_of.size());
    for (int64_t e = 0; e < col.size; ++e) col.set(e, random_below(columns));
  }

  CsrPattern pattern() const {
    return {col.dtype, crow.size - 1, columns, col.size, crow.data(), col.data()};
  }
};

void check(DType dtype, const Matrix& a, int64_t width) {
  const Array values = Array::random(dtype, a.col.size),
              left = Array::random(dtype, (a.crow.size - 1) * width);
  const Array right = Array::random(dtype, a.columns * width);
  std::vector<Want> by_row(left.size), by_column(right.size), by_entry(values.size);
  const auto add = [error = 16 * epsilon(dtype)](Want& sum, double term) {
    sum = {sum.value + term, sum.slack + error * std::abs(term)};
  };
  for (int64_t e = 0; e < values.size; ++e) {
    const int64_t row = a.row_of[e] * width, column = a.col[e] * width;
    for (int64_t j = 0; j < width; ++j) {
      const double value = values[e], l = left[row + j], r = right[column + j];
      add(by_row[row + j], value * r);
      add(by_column[column + j], value * l);
      add(by_entry[e], l * r);
    }
  }
  const DType wide = accumulator(dtype);
  const Array product(wide, left.size), transposed(wide, right.size), sampled(wide, values.size);
  call(CsrDot{{dtype, a.pattern(), values.data(), {right.data(), width}, width, product.data()}});
  call(CsrTransposedDot{{dtype, a.pattern(), values.data(), {left.data(), width}, width, transposed.data()}});
  call(CsrSampledDot{dtype, a.pattern(), {left.data(), width}, {right.data(), width}, width, sampled.data()});
  expect("sparse dot", product, [&](int64_t i) { return by_row[i]; });
  expect("sparse transposed dot", transposed, [&](int64_t i) { return by_column[i]; });
  expect("sparse sampled dot", sampled, [&](int64_t i) { return by_entry[i]; });
}

template <class Args>
void expect_refusal(const Args& args, [[maybe_unused]] const Array& out) {
  bool refused = false;
  try {
    call(args);
  } catch (const MalformedCsr&) {
    refused = true;
  }
  expect("a malformed pattern is refused", refused);
#ifdef TEST_CUDA
  HostCudaStream graph(/*capturing=*/true);
  cuda::run(graph, args);
  expect("in a graph it gives NaN", out, [](int64_t) { return Want{NAN}; });
#endif
}

void check_malformed(DType dtype, bool offsets, int64_t place, int64_t value) {
  Matrix a(DType::int32, 40, 40, 100);
  (offsets ? a.crow : a.col).set(place, value);
  const Array values = Array::random(dtype, a.col.size), dense = Array::random(dtype, 40 * 3);
  const Array out(dtype, dense.size), sampled(dtype, values.size);
  const CsrProduct product{dtype, a.pattern(), values.data(), {dense.data(), 3}, 3, out.data()};
  expect_refusal(CsrDot{product}, out);
  expect_refusal(CsrTransposedDot{product}, out);
  expect_refusal(CsrSampledDot{dtype, a.pattern(), product.b, product.b, 3, sampled.data()}, sampled);
}

}  // namespace

void test_sparse() {
  for (const DType dtype : kFloats) {
    for (const int64_t width : {0, 1, 3, 16, 37, 152}) {
      check(dtype, Matrix(DType::int32, 100, 30, width < 20 ? 4500 : 90), width);
      check(dtype, Matrix(DType::int64, 30, width < 20 ? 5000 : 200, 300), width);
    }
    check(dtype, Matrix(DType::int64, 5, 7, 0), 2);
  }
  check(DType::float32, Matrix(DType::int32, 9, 3, 17'000), 32);  // on CUDA, pieces of pieces
  for (const int64_t bad : {-1, 1000, INT32_MAX}) {
    check_malformed(DType::float32, false, 70, bad);
    for (const int64_t place : {0, 20, 40}) check_malformed(DType::float64, true, place, bad);
  }
}
