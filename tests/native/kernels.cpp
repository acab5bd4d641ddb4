// Runs every kernel on fixed inputs. `kernels write FILE` stores the answers; `kernels check FILE` compares
// with them. Buffers have no spare room, so that a sanitizer sees any access past their ends.
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "cpu/broadcast.h"
#include "cpu/dropout.h"
#include "cpu/exchange.h"
#include "cpu/exp.h"
#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "cpu/softmax.h"
#include "cpu/sparse.h"
#include "cpu/topk.h"
#include "cpu/two_bit.h"

using namespace mxops;
using namespace mxops::cpu;
using std::vector;

// Three pretend threads, last first.
int cpu::max_threads() { return 3; }
void cpu::run_parallel(int64_t count, int64_t, void (*body)(const void*, int64_t, int64_t),
                       const void* context) {
  const int64_t share = ceil_div(count, 3);
  for (int64_t first = (count - 1) / share * share; first >= 0; first -= share) {
    body(context, first, std::min(first + share, count));
  }
}

namespace {

std::FILE* answers;
bool writing;
int passed, failed;
std::mt19937 random_bits;

template <class T>
vector<T> random_values(int64_t n, bool special = false) {
  vector<T> values(n);
  for (T& value : values) {
    Acc<T> number = Acc<T>(int(random_bits() % 2001) - 1000) / 128;
    if constexpr (std::is_floating_point_v<Acc<T>>) {
      const Acc<T> specials[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0, 3e-6};
      if (special && random_bits() % 64 == 0) number = specials[random_bits() % 6];
    }
    store(&value, splat(number), Partial{1});
  }
  return values;
}

// `roundings` of T's precision are allowed, relative to the answer plus `floor`.
template <class T>
void expect(const char* name, const vector<T>& values, double roundings = 0, double floor = 0) {
  const double precision = sizeof(T) == 8            ? 2e-15
                           : sizeof(T) == 4          ? 1e-6
                           : std::is_same_v<T, Half> ? 1e-3
                                                     : 8e-3;
  int64_t wrong = 0;
  for (const T& value : values) {
    double got, want = 0;
    if constexpr (sizeof(T) == 2) {
      got = load_one(&value);
    } else {
      got = value;
    }
    if (writing) {
      std::fwrite(&got, sizeof got, 1, answers);
      continue;
    }
    const bool read = std::fread(&want, sizeof want, 1, answers) == 1;
    const bool near =
        std::isfinite(want) && std::abs(got - want) <= roundings * precision * (std::abs(want) + floor);
    wrong += !read || !(got == want || near || (std::isnan(got) && std::isnan(want)));
  }
  if (wrong)
    std::printf("%s: %ld of %zu values of %zu bytes differ\n", name, wrong, values.size(), sizeof(T));
  ++(wrong ? failed : passed);
}

template <class T>
void along_an_axis(DType dtype, AxisSplit shape) {
  const int64_t numel = shape.outer * shape.n * shape.inner;
  for (const int64_t k : {int64_t{1}, std::min<int64_t>(7, shape.n), shape.n / 20 + 1, shape.n}) {
    const vector<T> x = random_values<T>(numel, true);
    vector<T> values(numel / shape.n * k);
    vector<int64_t> indices(values.size());
    run(Target{}, TopK{dtype, shape, k, k % 2 == 1, true, x.data(), values.data(), indices.data()});
    expect("topk", indices);
  }
  if constexpr (!std::is_integral_v<T>) {
    vector<int64_t> lengths(shape.outer);
    for (int64_t& length : lengths) length = random_bits() % (shape.n + 2);
    for (const int variant : {0, 1, 2, 3}) {
      const SoftmaxProblem problem{dtype, shape, variant % 2 == 1, variant < 2 ? 1.0 : 2.0,
                                   variant >= 2 && shape.inner == 1 ? lengths.data() : nullptr};
      const vector<T> x = random_values<T>(numel, shape.n < 40), grad = random_values<T>(numel);
      vector<T> y(numel), grad_x(numel);
      run(Target{}, Softmax{problem, x.data(), y.data()});
      expect("softmax", y, 1, problem.log ? 1 : 1e-4);
      run(Target{}, SoftmaxBackward{problem, grad.data(), y.data(), grad_x.data()});
      expect("softmax backward", grad_x, 4, 8);
    }
  }
}

// `shape` is that of the result. b lacks its middle axis or its inner one.
template <class T>
void broadcasting(DType dtype, AxisSplit shape, bool lacks_middle) {
  const std::array<int64_t, 3> sizes{shape.inner, shape.n, shape.outer};
  Layout<2> pair;
  Layout<1> single;
  int64_t b_size = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = axis == lacks_middle ? 0 : std::exchange(b_size, b_size * sizes[axis]);
    pair.add_outer_axis(sizes[axis], {pair.numel, stride});
    single.add_outer_axis(sizes[axis], {stride});
  }
  const vector<T> a = random_values<T>(pair.numel, true), b = random_values<T>(b_size, true);
  vector<T> out(pair.numel);
  for (int number = 0; number <= int(Binary::hypot); ++number) {
    const auto op = Binary(number);
    if (std::is_integral_v<T> && !has_integer_kernel(op)) continue;
    run(Target{}, Broadcast{op, dtype, pair, a.data(), b.data(), out.data()});
    expect("broadcast", out, op >= Binary::power, 1e-4);
  }
  if constexpr (!std::is_integral_v<T>) {
    run(Target{}, Dropout{dtype, a.data(), out.data(), 0x123456789ABCDEF, 0.3, single, b_size});
    expect("dropout", out);
    const vector<T> grad = random_values<T>(pair.numel), factor = random_values<T>(pair.numel);
    vector<Acc<T>> sums(b_size);
    run(Target{}, BroadcastBackward{dtype, single, grad.data(), factor.data(), sums.data()});
    expect("broadcast backward", sums, 1, 64 * std::sqrt(pair.numel / b_size));
  }
}

template <class T>
void elementwise(DType dtype, int64_t numel) {
  const vector<T> x = random_values<T>(numel, true);
  vector<T> y(numel), residual = random_values<T>(numel);
  run(Target{}, Exp{dtype, numel, x.data(), y.data()});
  expect("exp", y, 1);
  vector<uint8_t> packed(4 * ceil_div(numel, 16));
  vector<float> sent(numel);
  run(Target{}, Quantize2Bit{dtype, numel, 2.0, x.data(), residual.data(), packed.data()});
  run(Target{}, Dequantize2Bit{numel, 2.0f, packed.data(), sent.data()});
  expect("packed", packed);
  expect("residual", residual);
  expect("sent", sent);
}

template <class T>
void exchange(DType dtype, int64_t numel, float threshold) {
  const int64_t coded_bytes = ceil_div(numel, 256) * 68;
  vector<T> bucket = random_values<T>(numel + 10, numel < 20);
  vector<float> residual = random_values<float>(numel);
  const Segment segments[] = {{10, numel, 0, false, residual.data()},
                              {0, 10, round_up(coded_bytes, 8), true, nullptr}};
  vector<uint8_t> theirs(round_up(coded_bytes, 8) + 10 * sizeof(T)), ours(theirs.size());
  int64_t sent;
  bool finite;
  run(Target{}, ExchangeEncode{dtype, segments, bucket.data(), {}, theirs.data(), threshold, 1, 1, &sent});
  run(Target{}, ExchangeEncode{dtype,
                               segments,
                               bucket.data(),
                               {theirs.data(), threshold == 0, 0},
                               ours.data(),
                               threshold,
                               4,
                               3,
                               &sent,
                               bucket.data(),
                               &finite});
  expect("exchange own mean", bucket);
  run(Target{},
      ExchangeDecode{
          dtype, segments, {ours.data(), threshold ? 2 : 1, 0}, bucket.data(), threshold == 0, 3, &finite});
  expect("exchange message", vector<uint8_t>(ours.begin(), ours.begin() + coded_bytes));
  expect("exchange residual", residual);
  expect("exchange mean", bucket);
  expect("exchange counts", vector<int64_t>{sent, finite});
}

template <class T, class Index>
void sparse(DType dtype, int64_t rows, int64_t columns, int64_t width) {
  vector<Index> crow(rows + 1);
  for (int64_t row = 0; row < rows; ++row) crow[row + 1] = crow[row] + (row == 1 ? 9000 : random_bits() % 9);
  vector<Index> col(crow.back());
  for (Index& column : col) column = random_bits() % columns;
  const CsrPattern pattern{
      sizeof(Index) == 4 ? DType::int32 : DType::int64, rows, columns, crow.back(), crow.data(), col.data()};
  const auto values = random_values<T>(col.size()), left = random_values<T>(rows * width);
  const auto right = random_values<T>(columns * width);
  vector<Acc<T>> by_row(left.size()), by_column(right.size()), by_entry(col.size());
  run(Target{}, CsrDot{{dtype, pattern, values.data(), {right.data(), width}, width, by_row.data()}});
  run(Target{},
      CsrTransposedDot{{dtype, pattern, values.data(), {left.data(), width}, width, by_column.data()}});
  run(Target{},
      CsrSampledDot{dtype, pattern, {left.data(), width}, {right.data(), width}, width, by_entry.data()});
  expect("sparse dot", by_row, 1, 5000);
  expect("sparse transposed dot", by_column, 1, 1000);
  expect("sparse sampled dot", by_entry, 1, 200);
}

template <class T>
void everything(DType dtype) {
  const AxisSplit shapes[] = {{1, 1, 1},    {70, 3, 1},   {67, 17, 1},   {40, 32, 1},
                              {19, 100, 1}, {3, 1501, 1}, {1, 50001, 1}, {3, 21, 75},
                              {2, 300, 19}, {2, 2100, 3}, {2100, 2, 2},  {2, 3, 1100}};
  for (const AxisSplit shape : shapes) {
    along_an_axis<T>(dtype, shape);
    broadcasting<T>(dtype, shape, false);
    broadcasting<T>(dtype, shape, true);
    if constexpr (!std::is_integral_v<T>) elementwise<T>(dtype, shape.n * shape.inner);
  }
  if constexpr (!std::is_integral_v<T>) {
    for (const int64_t numel : {1, 19, 256, 40'001}) {
      exchange<T>(dtype, numel, 0);
      exchange<T>(dtype, numel, 1.5);
    }
    for (const int64_t width : {1, 3, 9, 37, 150}) {
      sparse<T, int32_t>(dtype, 200, 30, width);
      sparse<T, int64_t>(dtype, 30, 5000, width);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  writing = std::string(argv[1]) == "write";
  answers = std::fopen(argv[2], writing ? "wb" : "rb");
  if (!answers) return 2;
  for (int number = 0; number <= int(DType::int64); ++number) {
    visit_number(DType(number), [&]<class T>(T) { everything<T>(DType(number)); });
  }
  if (!writing) std::printf("%d passed, %d failed\n", passed, failed);
  return std::fclose(answers) != 0 || failed;
}
