#include "kernel/two_bit.h"

#include <array>

#include "core/two_bit.h"
#include "cpu/parallel.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
namespace {

constexpr int kPerWord = core::kTwoBitPerWord;
constexpr int64_t kGrain = 1024;  // words

template <class Int, uint32_t (*Flag)(int)>
constexpr std::array<Int, kPerWord> kFlags = [] {
  std::array<Int, kPerWord> flags;
  for (int i = 0; i < kPerWord; ++i) flags[i] = Int(Flag(i));
  return flags;
}();

template <class T>
MXOPS_INLINE Mask<T> sent_flags(int first) {
  return load(kFlags<IntOf<T>, core::two_bit_sent_flag>.data() + first);
}
template <class T>
MXOPS_INLINE Mask<T> positive_flags(int first) {
  return load(kFlags<IntOf<T>, core::two_bit_positive_flag>.data() + first);
}

// Calls `f(position in the word, extent)` for the vectors of a word that has `left` or more values.
template <class T, class F>
MXOPS_INLINE void for_word(int64_t left, F f) {
  if (left < kPerWord) return for_each_vector<T>(0, left, f);
#pragma GCC unroll 8
  for (int j = 0; j < kPerWord; j += kLanes<T>) f(j, Full{});
}

template <class T>
MXOPS_HOT void quantize(Quantize2Bit args, int64_t begin, int64_t end) {
  const auto threshold = splat(Acc<T>(args.threshold));
  for (int64_t word = begin; word < end; ++word) {
    const T* grad = static_cast<const T*>(args.grad) + word * kPerWord;
    T* residual = static_cast<T*>(args.residual) + word * kPerWord;
    Mask<T> codes{};
    for_word<T>(args.numel - word * kPerWord, [&](int64_t j, auto extent) {
      const auto owed = load(residual + j, extent) + load(grad + j, extent);
      const Mask<T> up = owed >= threshold, down = owed <= -threshold;
      store(residual + j, owed - (where(up, threshold) - where(down, threshold)), extent);
      codes |= where(up, sent_flags<T>(j) | positive_flags<T>(j)) | where(down, sent_flags<T>(j));
    });
    const uint32_t bits = fold_lanes(codes, [](auto a, auto b) { return a | b; })[0];
    __builtin_memcpy(args.packed + 4 * word, &bits, 4);
  }
}

MXOPS_HOT void dequantize(Dequantize2Bit args, int64_t begin, int64_t end) {
  const Floats threshold = splat(args.threshold);
  for (int64_t word = begin; word < end; ++word) {
    const auto codes = splat(load_bytes<int32_t>(args.packed + 4 * word));
    for_word<float>(args.numel - word * kPerWord, [&](int64_t j, auto extent) {
      const Floats value = (codes & positive_flags<float>(j)) == 0 ? -threshold : threshold;
      store(args.values + word * kPerWord + j, where((codes & sent_flags<float>(j)) != 0, value), extent);
    });
  }
}

}  // namespace

void run(Target, const Quantize2Bit& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    parallel_for(ceil_div(args.numel, kPerWord), kGrain,
                 [&](int64_t begin, int64_t end) { quantize<T>(args, begin, end); });
  });
}

void run(Target, const Dequantize2Bit& args) {
  parallel_for(ceil_div(args.numel, kPerWord), 2 * kGrain,
               [&](int64_t begin, int64_t end) { dequantize(args, begin, end); });
}

}  // namespace mxops::cpu
