// Draws by inverting the running sum, first among blocks and then within one. Sums are in float64, so rare
// categories keep their share.
#include "kernel/multinomial.h"

#include <cmath>
#include <numeric>

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kBlock = 256, kGrain = 32768;

// NaN if a weight is negative.
template <class T>
MXOPS_HOT double sum_of(const T* weights, int64_t count) {
  Vec<double> low{}, high{};
  Mask<T> negative{};
  for_each_vector<T>(0, count, [&](int64_t i, auto extent) {
    const auto part = load(weights + i, extent);
    negative |= part < 0;
    if constexpr (sizeof(T) == 8) {
      low += part;
    } else {
      const DoublePair pair = to_doubles(part);
      low += pair.low, high += pair.high;
    }
  });
  return movemask(negative) ? NAN : sum_lanes(low + high);
}

// The place where the running sum passes `target`, which is reduced by the sum before it. If rounding leaves
// the target unreached, it is the last positive place.
int64_t find_place(const double* weights, int64_t count, double& target) {
  int64_t place = -1;
  for (int64_t i = 0; i < count; ++i) {
    if (!(weights[i] > 0)) continue;
    place = i;
    if (target < weights[i]) return place;
    target -= weights[i];
  }
  target = INFINITY;
  return place;
}

template <class T>
void draw_row(const Multinomial& args, int64_t row, double* sums) {
  const int64_t n = args.categories, blocks = ceil_div(n, kBlock);
  const T* weights = static_cast<const T*>(args.weights) + row * n;
  int64_t* drawn = args.indices + row * args.samples;
  std::fill_n(drawn, args.samples, -1);
  for (int64_t b = 0; b < blocks; ++b) sums[b] = sum_of(weights + b * kBlock, min(kBlock, n - b * kBlock));
  for (int64_t sample = 0; sample < args.samples; ++sample) {
    const double total = std::accumulate(sums, sums + blocks, 0.0);
    if (!(0 < total && total < INFINITY)) return;
    double target = args.uniform[row * args.samples + sample] * total, block[kBlock];
    const int64_t b = find_place(sums, blocks, target), first = b * kBlock, count = min(kBlock, n - first);
    for (int64_t i = 0; i < count; ++i) block[i] = load_one(weights + first + i);
    for (int64_t i = 0; i < sample && !args.replacement; ++i) {
      if (drawn[i] / kBlock == b) block[drawn[i] - first] = 0;
    }
    const int64_t place = find_place(block, count, target);
    drawn[sample] = first + place;
    block[place] = 0;
    if (!args.replacement) sums[b] = sum_of(block, count);
  }
}

}  // namespace

void run(Target, const Multinomial& args) {
  parallel_for(args.rows, grain_for(kGrain, args.categories + 4 * kBlock * args.samples),
               [&](int64_t begin, int64_t end) {
                 const Scratch<double> sums(ceil_div(args.categories, kBlock));
                 visit_float(args.dtype, [&]<class T>(T) {
                   for (int64_t row = begin; row < end; ++row) draw_row<T>(args, row, sums.data());
                 });
               });
}

}  // namespace mxops::cpu
