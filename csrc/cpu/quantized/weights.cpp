// From float weights to codes, with a row in each lane, and back.
#include "cpu/parallel.h"
#include "cpu/product/pack.h"
#include "cpu/simd/bytes.h"
#include "kernel/quantized.h"

namespace mxops::cpu {
namespace {

constexpr int kBlock = QuantizedMatrix::kBlock, kRows = QuantizedMatrix::kPanelRows;

// Calls `f(first, count)` for bands of columns, each wide enough to be read at the speed of memory.
void for_bands(const QuantizedMatrix& matrix, auto f) {
  constexpr int64_t kBand = 256;
  parallel_for(matrix.blocks(), grain_for(1 << 15, matrix.rows * kBlock), [&](int64_t begin, int64_t end) {
    const int64_t last = min(end * kBlock, matrix.columns);
    for (int64_t first = begin * kBlock; first < last; first += kBand) f(first, min(kBand, last - first));
  });
}

// A column whose weights all have one sign is centred on their mean. It often meets a huge input, as in
// GPT-2's head, which would magnify its errors. No other column is, so that zeros stay zeros.
template <class T>
void find_centres(Rows<const T> weights, const QuantizedMatrix& matrix) {
  for_bands(matrix, [&](int64_t first, int64_t count) MXOPS_HOT {
    const Scratch<Floats> means(ceil_div(count, kLanes<T>));
    const Scratch<Mask<T>> has_one_sign(ceil_div(count, kLanes<T>));
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for_each_vector<T>(0, count, [&](int64_t k, auto extent) {
        const Floats weight = load(weights[row] + first + k, extent);
        Floats& mean = means[k / kLanes<T>];
        auto& holds = has_one_sign[k / kLanes<T>];
        if (row == 0) mean = weight, holds = weight != 0;
        holds &= (weight != 0) & ((weight > 0) == (mean > 0));
        mean += (weight - mean) * (1.0f / (row + 1));
        if (row + 1 == matrix.rows) store(matrix.centres + first + k, where(holds, mean));
      });
    }
  });
}

// A column's spread is its root mean square, once each row has been divided by its largest. Dividing by that
// keeps a large column from taking all the codes of its blocks. The inputs are multiplied by it, so with
// eight bits, where their rounding counts as much, its root shares the burden.
template <class T>
void find_spreads(Rows<const T> weights, const QuantizedMatrix& matrix) {
  const auto centred = [&](int64_t row, int64_t k, auto extent) {
    return load(weights[row] + k, extent) - load(matrix.centres + k);
  };
  const auto spread_of = [&](Floats mean_square) {
    return matrix.bits == 4 ? sqrt(mean_square) : sqrt(sqrt(mean_square));
  };
  const Scratch<float> peaks(matrix.rows);
  parallel_for(matrix.rows, grain_for(1 << 15, matrix.columns), [&](int64_t begin, int64_t end) MXOPS_HOT {
    for (int64_t row = begin; row < end; ++row) {
      peaks[row] =
          max_lane(fold_vectors<T>(matrix.columns, splat(1e-37f), max<Floats>,
                                   [&](int64_t k, auto extent) { return abs(centred(row, k, extent)); }));
    }
  });
  for_bands(matrix, [&](int64_t first, int64_t count) MXOPS_HOT {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const float inverse = 1 / peaks[row];
      for_each_vector<T>(first, first + count, [&](int64_t k, auto extent) {
        const Floats share = centred(row, k, extent) * inverse,
                     sum = load(matrix.spreads + k) + share * share;
        store(matrix.spreads + k, row + 1 < matrix.rows ? sum : spread_of(sum / float(matrix.rows)));
      });
    }
  });
}

Floats as_stored(Floats scale) { return to_float(BFloat16{}, from_float(BFloat16{}, scale)); }

Floats nearest_code(Floats steps, float zero) {
  return round_small(min(max(steps, splat(-zero)), splat(zero - 1)));
}

// Tries several codes for the largest weight, and keeps the scale with the least squared error. Nothing is
// fused, so that every instruction set chooses alike.
MXOPS_HOT Floats best_scale(const Floats (&weights)[kBlock], int bits) {
  const float zero = 1 << (bits - 1);
  Floats peak{}, shares[kBlock];
  for (const Floats weight : weights) peak = abs(weight) > abs(peak) ? weight : peak;
  for (int k = 0; k < kBlock; ++k) shares[k] = where(peak != 0, weights[k] / peak);
  Floats best{}, least_error = splat(__builtin_inff());
  const auto consider = [&](float code_of_peak) {
    const Floats scale = as_stored(peak / code_of_peak), steps = peak / scale;
    Floats error{};
    for (const Floats share : shares) {
      const Floats miss = share * steps - nearest_code(share * steps, zero);
      error += miss * miss;
    }
    error /= steps * steps;  // NaN for a scale of 0
    best = error < least_error ? scale : best, least_error = min(error, least_error);
  };
  if (bits == 8) {
    for (int i = 0; i < 6; ++i) consider(-128 + 0.8f * i);
  } else {
    for (int i = 0; i < 16; ++i) consider(-9.1f + 0.15f * i);
    for (int i = 0; i < 8; ++i) consider(6.45f + 0.2f * i);
  }
  return best;
}

void encode(const Floats (&weights)[kBlock], int bits, uint8_t* codes, BFloat16* scales) {
  const int zero = 1 << (bits - 1);
  const Floats scale = best_scale(weights, bits);
  store(scales, scale);
  Words quads[8] = {};
  for (int k = 0; k < kBlock; ++k) {
    const Quads code = round_to_integers(nearest_code(where(scale != 0, weights[k] / scale), zero)) + zero;
    quads[k / 4 % bits] |= Words(code) << (k % 4 * 8 + k / 4 / bits * 4);
  }
  for (int quad = 0; quad < bits; ++quad)
    __builtin_memcpy(codes + quad * 4 * kRows, &quads[quad], sizeof(Words));
}

template <class T, int Bits>
MXOPS_HOT void decode_row(const QuantizedMatrix& matrix, int64_t row, T* to) {
  const uint8_t* codes = matrix.codes_of(row);
  const BFloat16* scales = matrix.scales_of(row);
  for (int64_t first = 0; first < matrix.columns;
       first += kBlock, codes += Bits * 4 * kRows, scales += kRows) {
    const Floats scale = splat(load_one(scales));
    for_each_vector<T>(0, min<int64_t>(kBlock, matrix.columns - first), [&](int64_t k, auto extent) {
      // Each lane takes the quad that holds its code.
      const Words quads = [&]<int... I>(std::integer_sequence<int, I...>) {
        return Words{load_bytes<uint32_t>(codes + (k + I) / 4 % Bits * 4 * kRows)...};
      }(std::make_integer_sequence<int, kLanes<float>>{});
      const Words place = Words(iota<int32_t>() + int(k));
      const Quads code = Quads(quads >> (place % 4 * 8 + place / (4 * Bits) * 4) & ((1 << Bits) - 1));
      const Floats scaled = __builtin_convertvector(code - matrix.zero(), Floats) * scale;
      store(to + first + k, scaled * load(matrix.spreads + first + k) + load(matrix.centres + first + k),
            extent);
    });
  }
}

}  // namespace

void run(Target, const QuantizeMatrix& args) {
  const QuantizedMatrix& matrix = args.result;
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    const Rows<const T> all{static_cast<const T*>(args.weights), matrix.columns};
    std::fill_n(matrix.centres, matrix.blocks() * kBlock, 0.0f);
    std::fill_n(matrix.spreads, matrix.blocks() * kBlock, 0.0f);
    find_centres(all, matrix);
    find_spreads(all, matrix);
    parallel_for(matrix.panels(), grain_for(1 << 13, kRows * matrix.columns),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t row = begin * kRows; row < end * kRows; row += kLanes<float>) {
                     for (int64_t block = 0; block < matrix.blocks(); ++block) {
                       Floats weights[kBlock] = {};
                       if (row < matrix.rows) {
                         copy_transposed<T>(min<int64_t>(kLanes<float>, matrix.rows - row),
                                            min<int64_t>(kBlock, matrix.columns - block * kBlock),
                                            all.from(row, block * kBlock),
                                            {reinterpret_cast<float*>(weights), kLanes<float>});
                       }
                       const auto is_row = iota<int32_t>() < int(min<int64_t>(kRows, matrix.rows - row));
                       for (int k = 0; k < kBlock; ++k) {
                         const float centre = matrix.centres[block * kBlock + k],
                                     spread = matrix.spreads[block * kBlock + k];
                         weights[k] = spread > 0 ? where(is_row, (weights[k] - centre) / spread) : Floats{};
                       }
                       encode(weights, matrix.bits, matrix.codes_of(row) + block * matrix.bits * 4 * kRows,
                              matrix.scales_of(row) + block * kRows);
                     }
                   }
                 });
  });
}

void run(Target, const DequantizeRows& args) {
  const QuantizedMatrix& matrix = args.matrix;
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    const auto decode = matrix.bits == 8 ? decode_row<T, 8> : decode_row<T, 4>;
    parallel_for(args.entries, grain_for(1 << 15, matrix.columns), [&](int64_t begin, int64_t end) {
      for (int64_t e = begin; e < end; ++e)
        decode(matrix, args.index[e], static_cast<T*>(args.result) + e * matrix.columns);
    });
  });
}

}  // namespace mxops::cpu
