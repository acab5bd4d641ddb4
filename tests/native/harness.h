// What the cases share: arrays of any dtype, the call of a kernel, and comparisons.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "kernel/attention.h"
#include "kernel/broadcast.h"
#include "kernel/convolution.h"
#include "kernel/dropout.h"
#include "kernel/exchange.h"
#include "kernel/exp.h"
#include "kernel/multinomial.h"
#include "kernel/pointwise.h"
#include "kernel/product.h"
#include "kernel/quantized.h"
#include "kernel/rows.h"
#include "kernel/scaled_code.h"
#include "kernel/search.h"
#include "kernel/softmax.h"
#include "kernel/sort.h"
#include "kernel/sparse.h"
#include "kernel/tokens.h"
#include "kernel/topk.h"
#include "kernel/two_bit.h"

#ifdef TEST_CUDA
#include "stream.h"
#endif

using namespace mxops;

template <class Args>
void call(const Args& args) {
#ifdef TEST_CUDA
  HostCudaStream stream;
  cuda::run(stream, args);
#else
  cpu::run(cpu::On<cpu::Isa::MXOPS_TARGET>{}, args);
#endif
}

inline constexpr DType kFloats[] = {DType::float32, DType::float64, DType::float16, DType::bfloat16};
inline constexpr DType kNumbers[] = {DType::float32,  DType::float64, DType::float16,
                                     DType::bfloat16, DType::int32,   DType::int64};

inline bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
inline DType accumulator(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }
int size_of(DType dtype);
double epsilon(DType dtype);
double rounded(DType dtype, double value);
uint32_t random_below(uint32_t limit);

// It has no spare room, so that a sanitizer sees any access past its end. A skewed one is not aligned.
class Array {
 public:
  Array(DType dtype, int64_t size, bool skewed = false);

  // Multiples of 1/128 below 8 in size. Special values are NaN, infinities, zeros and a tiny one.
  static Array random(DType dtype, int64_t size, bool special = false, bool skewed = false);

  double operator[](int64_t i) const;
  std::vector<double> values() const;
  void set(int64_t i, double value);
  void* data() const { return const_cast<uint8_t*>(bytes_.data()) + skew_; }

  DType dtype;
  int64_t size;

 private:
  int skew_;
  std::vector<uint8_t> bytes_;
};

// The exact answer, and how far a result may lie from it before it is rounded to its dtype.
struct Want {
  double value, slack = 0;
};

void expect(const char* name, bool holds);
void expect(const char* name, const Array& got, const std::function<Want(int64_t)>& want);

// These bytes have to be the same on every processor.
void add_to_digest(const void* bytes, size_t count);

// A result's shape, with an operand that lacks its middle axis or its inner one.
struct Broadcasting {
  Layout<2> pair;  // a dense operand, and that one
  Layout<1> single;
  int64_t size = 1;

  Broadcasting(AxisSplit shape, bool lacks_middle);
  int64_t offset(int64_t position) const;

 private:
  AxisSplit shape_;
  bool lacks_middle_;
};

// Between them, they reach each way in which a kernel splits its work.
extern const std::vector<AxisSplit> kShapes;

void test_broadcast();
void test_dropout();
void test_exchange();
void test_exp();
void test_scaled_code();
void test_softmax();
void test_sparse();
void test_topk();
void test_two_bit();

// Of kernels that only the CPU has.
void test_attention();
void test_convolution();
void test_multinomial();
void test_pointwise();
void test_product();
void test_quantized();
void test_rows();
void test_search();
void test_sort();
void test_tokens();
