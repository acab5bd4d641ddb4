// The 4-bit code. Sums are taken in one fixed order, so the bytes are the same for every instruction set.
#include "cpu/exchange/block.h"
#include "cpu/parallel.h"
#include "kernel/scaled_code.h"

namespace mxops::cpu {
namespace {

using core::kGroups;
using core::kGroupValues;
using core::ScaledBlock;
using Integers = Mask<float>;

constexpr int kGroupVectors = kGroupValues / kLanes<float>;
constexpr int64_t kGrain = 1 << 14;  // values

// Calls `f(v, place, values)` for the vectors of each 32 values of a row. Zeros follow its end. `last` is
// where the memory ends that may be read.
template <class T, class F>
MXOPS_INLINE void for_row(const T* row, int64_t length, const T* last, F f) {
  int64_t first = 0;
  for (; first + kGroupValues <= length; first += kGroupValues) {
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v)
      f(v, first + v * kLanes<float>, load_floats(row + first + v * kLanes<float>));
  }
  if (first == length) return;
  T padded[kGroupValues];
  const T* rest = row + first;
  if (last - rest < kGroupValues) {
    std::fill(std::copy(rest, row + length, padded), padded + kGroupValues, T{});
    rest = padded;
  }
#pragma GCC unroll 8
  for (int v = 0; v < kGroupVectors; ++v) {
    const int left = length - first - v * kLanes<float>;
    if (left > 0)
      f(v, first + v * kLanes<float>, where(iota<int32_t>() < left, load_floats(rest + v * kLanes<float>)));
  }
}

// The columns' factors, or their inverses, repeated so that a block may begin in any column.
template <auto OfByte>
void list_columns(ScaledMatrix matrix, const uint8_t* message, float* list) {
  for (int64_t c = 0; c < matrix.columns; ++c) list[c] = OfByte(message[matrix.columns_offset() + c]);
  for (int i = 0; i < kBlockValues; ++i) list[matrix.columns + i] = list[i];
}

// Writes the rows' bytes, or with the last round's `inverses` of the columns refines them. It adds to each
// column's `squares` while the row is in the cache.
template <class T>
MXOPS_HOT void measure_rows(const T* values, int64_t rows, int64_t columns, const float* inverses,
                            uint8_t* bytes, float* squares) {
  const float share = 0.5f / columns;
  const T* const last = values + rows * columns;
  for (int64_t r = 0; r < rows; ++r, values += columns) {
    if (columns == 1) {
      const float value = load_one(values);
      bytes[r] = core::row_byte(value * share);
      const float scaled = bytes[r] == core::kNonFiniteRow ? 0 : value * core::row_inverse(bytes[r]);
      *squares += scaled * scaled;
      continue;
    }
    BlockSum half_mean;
    if (!inverses) {
      for_row(values, columns, last, [&](int v, int64_t, Floats x) { half_mean.parts[v] += abs(x) * share; });
      bytes[r] = core::row_byte(half_mean.total());
    } else if (bytes[r] != core::kNonFiniteRow) {
      const float so_far = core::row_inverse(bytes[r]);
      for_row(values, columns, last, [&](int v, int64_t c, Floats x) {
        half_mean.parts[v] += abs(x) * so_far * load(inverses + c);
      });
      bytes[r] = core::refined_row_byte(bytes[r], half_mean.total() * share);
    }
    if (bytes[r] == core::kNonFiniteRow) continue;
    const float inverse = core::row_inverse(bytes[r]);
    for_row(values, columns, last, [&](int, int64_t c, Floats x) {
      if (c % 16 == 0) prefetch(values + c, columns * sizeof(T));
      store(squares + c, load(squares + c) + x * inverse * (x * inverse));
    });
  }
}

template <class T>
void measure(const T* values, ScaledMatrix matrix, const float* inverses, uint8_t* message) {
  constexpr int64_t kRows = ScaledMatrix::kBandRows;
  const int64_t columns = matrix.columns, pitch = round_up(columns, kGroupValues);
  const Scratch<float> squares(matrix.bands() * pitch);
  parallel_for(matrix.bands(), grain_for(kGrain, kRows * columns), [&](int64_t begin, int64_t end) {
    for (int64_t band = begin, row = begin * kRows; band < end; ++band, row += kRows) {
      std::fill_n(&squares[band * pitch], pitch, 0.0f);
      measure_rows(values + row * columns, min(kRows, matrix.rows - row), columns, inverses,
                   message + matrix.rows_offset() + row, &squares[band * pitch]);
    }
  });
  for (int64_t band = 1; band < matrix.bands(); ++band) {
    for (int64_t c = 0; c < columns; c += kLanes<float>)
      store(&squares[c], load(&squares[c]) + load(&squares[band * pitch + c]));
  }
  for (int64_t c = 0; c < columns; ++c)
    message[matrix.columns_offset() + c] = core::column_byte(squares[c] / matrix.rows);
}

bool has_enough_large_columns(ScaledMatrix matrix, const uint8_t* message) {
  const std::span bytes(message + matrix.columns_offset(), size_t(matrix.columns));
  const int largest = *std::max_element(bytes.begin(), bytes.end());
  const auto is_large = [&](int byte) { return core::is_large_column(byte, largest); };
  return std::count_if(bytes.begin(), bytes.end(), is_large) >= core::kEnoughColumns;
}

// Where a block lies in its matrix.
struct Place {
  int64_t first, row, column;
  int count;

  MXOPS_INLINE Place(ScaledMatrix matrix, int64_t block)
      : first(block * kBlockValues),
        row(first / matrix.columns),
        column(first - row * matrix.columns),
        count(min<int64_t>(kBlockValues, matrix.count() - first)) {}
};

// The factor of each value's row, or its inverse.
template <auto OfByte>
struct RowFactors {
  alignas(64) float of[kBlockValues + kLanes<float>];

  MXOPS_INLINE RowFactors(ScaledMatrix matrix, const uint8_t* message, const Place& place) {
    const uint8_t* byte = message + matrix.rows_offset() + place.row;
    for (int64_t from = 0, to = matrix.columns - place.column; from < place.count; to += matrix.columns) {
      const Floats factor = splat(OfByte(*byte++));
      const int64_t end = min<int64_t>(to, place.count);
      for (int64_t i = from; i < end; i += kLanes<float>) store(of + i, factor);
      from = end;
    }
    std::fill(of + place.count, of + kBlockValues, 0.0f);
  }
};

template <class T>
MXOPS_HOT __attribute__((noinline)) void encode_block(const ScaledEncode& args, const float* column_inverses,
                                                      int64_t index) {
  const Place place(args.matrix, index);
  ScaledBlock& block = reinterpret_cast<ScaledBlock*>(args.message)[index];
  const T* values = static_cast<const T*>(args.values) + place.first;
  alignas(64) float x[kBlockValues], largest[kGroups], gains[kGroups];
  const auto without_columns = [&](auto without_rows) {
#pragma GCC unroll 8
    for (int j = 0; j < kGroups; ++j) {
      Floats most{};
#pragma GCC unroll 8
      for (int v = 0; v < kGroupVectors; ++v) {
        const int i = j * kGroupValues + v * kLanes<float>;
        const Floats scaled = without_rows(i) * load(column_inverses + place.column + i);
        store(x + i, scaled);
        most = max(most, abs(scaled));
      }
      largest[j] = max_lane(most);
    }
  };
  const uint8_t first_row = args.message[args.matrix.rows_offset() + place.row];
  if (place.column + kBlockValues <= args.matrix.columns && first_row != core::kNonFiniteRow) {
    const float inverse = core::row_inverse(first_row);
    without_columns([&](int i) {
      if (i % 16 == 0) prefetch(values + i, kAhead * sizeof(T));
      return load_floats(values + i) * inverse;
    });
  } else {
    const RowFactors<core::row_inverse> rows(args.matrix, args.message, place);
    load_block(values, place.count, x);
    without_columns([&](int i) { return where(load(rows.of + i) != 0, load(x + i) * load(rows.of + i)); });
  }
  for (int j = 0; j < kGroups; ++j) {
    const uint8_t step = core::step_byte(largest[j]);
    block.steps[j] = step, gains[j] = 1 / core::unit_of(step);
  }
  const uint32_t seed = args.seed;
  Words words[kGroupVectors] = {};
#pragma GCC unroll 8
  for (int j = 0; j < kGroups; ++j) {
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v) {
      const Floats units = load(x + j * kGroupValues + v * kLanes<float>) * gains[j];
      words[v] |= core::random_level(Words(__builtin_convertvector(units, Integers)), seed,
                                     index * kGroups + j, Words(iota<int32_t>() + v * kLanes<float>)) >>
                  4 * j;
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kGroupVectors; ++v) store(block.words + v * kLanes<float>, words[v]);
}

template <class T>
MXOPS_HOT __attribute__((noinline)) void decode_block(const ScaledDecode& args, const float* column_factors,
                                                      int64_t index) {
  const Place place(args.matrix, index);
  const float share = 1.0f / args.divisor;
  const Floats most = splat(core::kLargest<T> * share);
  // Calls `f(i, values)` for each vector of message `m`.
  const auto read = [&](int64_t m, auto f) {
    const RowFactors<core::row_factor> rows(args.matrix, args.received.at<uint8_t>(m, 0), place);
    const float* columns = column_factors + m * (args.matrix.columns + kBlockValues) + place.column;
    const ScaledBlock& block = args.received.at<ScaledBlock>(m, 0)[index];
    for (int j = 0; j < kGroups; ++j) {
      const float unit = core::unit_of(block.steps[j]) * share;
#pragma GCC unroll 8
      for (int v = 0; v < kGroupVectors; ++v) {
        const int i = j * kGroupValues + v * kLanes<float>;
        const Integers units = Integers(load(block.words + v * kLanes<float>) << 4 * j & core::kLevelBits);
        const Floats value =
            __builtin_convertvector(units, Floats) * unit * load(columns + i) * load(rows.of + i);
        f(i, min(most, max(-most, value)));
      }
    }
  };
  T* result = static_cast<T*>(args.result) + place.first;
  if (!args.own && args.received.count == 1)
    return store_block(place.count, result, [&](auto sink) { read(0, sink); });
  alignas(64) float sums[kBlockValues];
  if (args.own) load_block(static_cast<const T*>(args.own) + place.first, place.count, sums);
  for_block<32>([&](int i, int) { store(sums + i, args.own ? load(sums + i) * share : Floats{}); });
  for (int64_t m = 0; m < args.received.count; ++m)
    read(m, [&](int i, Floats values) { store(sums + i, load(sums + i) + values); });
  store_block(place.count, result,
              [&](auto sink) { for_block<16>([&](int i, int) { sink(i, load(sums + i)); }); });
}

void for_blocks(ScaledMatrix matrix, auto f) {
  parallel_for(matrix.blocks(), kGrain / kBlockValues, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) f(index);
  });
}

}  // namespace

void run(Target, const ScaledEncode& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Scratch<float> inverses(args.matrix.columns + kBlockValues);
    for (int round = 0; round < args.matrix.rounds(); ++round) {
      measure(static_cast<const T*>(args.values), args.matrix, round ? inverses.data() : nullptr,
              args.message);
      list_columns<core::column_inverse>(args.matrix, args.message, inverses.data());
      if (has_enough_large_columns(args.matrix, args.message)) break;
    }
    for_blocks(args.matrix, [&](int64_t index) { encode_block<T>(args, inverses.data(), index); });
  });
}

void run(Target, const ScaledDecode& args) {
  const int64_t pitch = args.matrix.columns + kBlockValues;
  const Scratch<float> factors(args.received.count * pitch);
  for (int64_t m = 0; m < args.received.count; ++m)
    list_columns<core::column_factor>(args.matrix, args.received.at<uint8_t>(m, 0), &factors[m * pitch]);
  visit_float(args.dtype, [&]<class T>(T) {
    for_blocks(args.matrix, [&](int64_t index) { decode_block<T>(args, factors.data(), index); });
  });
}

}  // namespace mxops::cpu
