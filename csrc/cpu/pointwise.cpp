#include "kernel/pointwise.h"

#include "cpu/parallel.h"
#include "cpu/simd/exp.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
namespace {

using Pair = Interleaved<Floats>;
using Lanes = InterleavedLanes<float>;

MXOPS_INLINE Pair each(Pair x, auto f) {
  return Pair::of([&](int i) { return f(x.part[i]); });
}

// The constant term comes first.
MXOPS_INLINE Pair polynomial(Pair x, float constant, auto... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Lanes::splat(constant);
  } else {
    return Lanes::fma(polynomial(x, higher...), x, Lanes::splat(constant));
  }
}

MXOPS_INLINE Pair tanh(Pair x) {
  const Pair square = x * x;
  // Within 5e-9 of (tanh(x) / x - 1) / x^2, weighted by x^2, up to 0.625.
  const Pair series = square * polynomial(square, -0.333332839f, 0.133314911f, -0.0537434848f, 0.0206505414f,
                                          -0.00571699105f);
  const Pair decay = exp_nonpositive(each(x, [](Floats v) { return -2.0f * abs(v); }));
  return Pair::of([&](int i) {
    const Floats size = abs(x.part[i]), e = decay.part[i];
    const Floats result = size < 0.625f ? fma(series.part[i], size, size) : 1.0f - (e + e) / (1.0f + e);
    return Floats(Words(result) | (Words(x.part[i]) ^ Words(size)));
  });
}

MXOPS_INLINE Pair sigmoid(Pair x) {
  const Pair decay = exp_nonpositive(each(x, [](Floats v) { return -abs(v); }));
  return Pair::of(
      [&](int i) { return (x.part[i] > 0 ? splat(1.0f) : decay.part[i]) / (1.0f + decay.part[i]); });
}

// A GELU is x times the share of a symmetric distribution that lies below x.
struct Distribution {
  Pair tail, density;  // the share beyond |x|, which keeps its relative precision

  static MXOPS_INLINE Distribution normal(Pair x) {
    const Pair bell = exp_nonpositive(x * x * Lanes::splat(-0.5f));
    const Pair t = each(x, [](Floats v) { return 1.0f / fma(abs(v), splat(0.3f), splat(1.0f)); });
    // A fit of tail / (bell t), within 3e-8 of it near 0 and 2e-6 far out.
    const Pair ratio = polynomial(t, 0.119644087f, 0.120584474f, 0.100633103f, 0.127168199f, -0.0526276397f,
                                  0.20664517f, -0.158071563f, 0.0360241846f);
    return {bell * t * ratio, bell * Lanes::splat(0.398942280f)};
  }

  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  static MXOPS_INLINE Distribution logistic(Pair x) {
    constexpr float kLinear = 1.59576912f, kCubic = kLinear * 0.044715f;
    const Pair square = x * x;
    const Pair decay =
        exp_nonpositive(each(x, [](Floats v) { return -abs(v); }) * polynomial(square, kLinear, kCubic));
    const Pair rest = each(decay, [](Floats e) { return 1.0f / (1.0f + e); }), tail = decay * rest;
    return {tail, tail * rest * polynomial(square, kLinear, 3 * kCubic)};
  }

  MXOPS_INLINE Pair below(Pair x) const {
    return Pair::of([&](int i) { return x.part[i] > 0 ? 1.0f - tail.part[i] : tail.part[i]; });
  }
};

template <class T>
void apply(const Pointwise& args, auto f) {
  constexpr int64_t kGrain = 8192, kStep = kInterleave * kLanes<T>;
  parallel_for(args.numel, kGrain, [&](int64_t begin, int64_t end) MXOPS_HOT {
    const T *x = static_cast<const T*>(args.x), *grad = static_cast<const T*>(args.grad);
    T* y = static_cast<T*>(args.y);
    const auto step = [&](int64_t first, int64_t second, auto extent) {
      Pair result = f(Pair{{load(x + first, extent), load(x + second, extent)}});
      if (grad) result = result * Pair{{load(grad + first, extent), load(grad + second, extent)}};
      store(y + first, result.part[0], extent), store(y + second, result.part[1], extent);
    };
    int64_t i = begin;
    for (; i + kStep <= end; i += kStep) step(i, i + kLanes<T>, Full{});
    for_each_vector<T>(i, end, [&](int64_t at, auto extent) { step(at, at, extent); });
  });
}

template <class T, Distribution (*At)(Pair)>
void apply_gelu(const Pointwise& args) {
  if (!args.grad) return apply<T>(args, [](Pair x) { return x * At(x).below(x); });
  apply<T>(args, [](Pair x) {
    const Distribution here = At(x);
    return Lanes::fma(x, here.density, here.below(x));
  });
}

template <class T>
void apply_function(const Pointwise& args) {
  if (args.function == Function::gelu) return apply_gelu<T, Distribution::normal>(args);
  if (args.function == Function::gelu_tanh) return apply_gelu<T, Distribution::logistic>(args);
  if (args.function == Function::tanh) return apply<T>(args, [](Pair x) { return tanh(x); });
  if (args.function == Function::sqrt)
    return apply<T>(args, [](Pair x) { return each(x, [](Floats v) { return sqrt(v); }); });
  if (args.function == Function::silu || args.function == Function::quick_gelu) {
    const Pair slope = Lanes::splat(args.function == Function::silu ? 1 : 1.702f);
    return apply<T>(args, [slope](Pair x) { return x * sigmoid(x * slope); });
  }
  if (args.function == Function::hardswish) {
    return apply<T>(args, [](Pair x) {
      return each(x, [](Floats v) { return v * min(splat(6.0f), max(Floats{}, v + 3.0f)) / 6.0f; });
    });
  }
  const Floats least = splat(floor_of(args.function)), most = splat(ceiling_of(args.function));
  apply<T>(args, [=](Pair x) { return each(x, [=](Floats v) { return min(most, max(least, v)); }); });
}

}  // namespace

void run(Target, const Pointwise& args) {
  visit_stored<float>(args.dtype, [&]<class T>(T) { apply_function<T>(args); });
}

}  // namespace mxops::cpu
