// The DDP hook's 4-bit code. Sums are taken in the CPU's order, so the bytes are the CPU's.
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "kernel/scaled_code.h"

namespace mxops::cuda {
namespace {

using core::kGroups;
using core::ScaledBlock;

constexpr const char* kName = "ddp";

template <class T>
MXOPS_DEVICE float without_row_factor(T value, uint8_t row_byte) {
  return row_byte == core::kNonFiniteRow ? 0 : float(widen(value)) * core::row_inverse(row_byte);
}

MXOPS_DEVICE bool has_enough_large_columns(ScaledMatrix matrix, const uint8_t* message) {
  const uint8_t* bytes = message + matrix.columns_offset();
  int largest = 0, large = 0;
  for (int64_t c = threadIdx.x % kWarp; c < matrix.columns; c += kWarp)
    largest = Larger{}(largest, int(bytes[c]));
  largest = fold_in_warp(largest, Larger{});
  for (int64_t c = threadIdx.x % kWarp; c < matrix.columns && large < core::kEnoughColumns; c += kWarp)
    large += core::is_large_column(bytes[c], largest);
  return fold_in_warp(large, Plus{}) >= core::kEnoughColumns;
}

// A warp for each row. After the first round it refines the row's byte.
template <class T>
__global__ void __launch_bounds__(kThreads)
    measure_rows(const T* values, ScaledMatrix matrix, bool is_first, uint8_t* message) {
  const int64_t row = thread_number() / kWarp;
  if (row >= matrix.rows || (!is_first && has_enough_large_columns(matrix, message))) return;
  uint8_t& byte = message[matrix.rows_offset() + row];
  const uint8_t so_far = is_first ? 0 : byte;
  const float share = 0.5f / matrix.columns;
  float sum = 0;
  for (int64_t c = threadIdx.x % kWarp; c < matrix.columns; c += kWarp) {
    const T value = values[row * matrix.columns + c];
    sum += is_first ? fabsf(float(widen(value))) * share
                    : fabsf(without_row_factor(value, so_far)) *
                          core::column_inverse(message[matrix.columns_offset() + c]);
  }
  sum = fold_in_warp(sum, Plus{});
  if (threadIdx.x % kWarp == 0 && so_far != core::kNonFiniteRow)
    byte = is_first ? core::row_byte(sum) : core::refined_row_byte(so_far, sum * share);
}

// A thread for each column of each band.
template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_squares(const T* values, ScaledMatrix matrix, const uint8_t* message, float* squares) {
  const int64_t band = thread_number() / matrix.columns, column = thread_number() % matrix.columns;
  if (band >= matrix.bands()) return;
  const int64_t first = band * ScaledMatrix::kBandRows;
  float sum = 0;
  for (int64_t row = first; row < first + ScaledMatrix::kBandRows && row < matrix.rows; ++row) {
    const float x =
        without_row_factor(values[row * matrix.columns + column], message[matrix.rows_offset() + row]);
    sum += x * x;
  }
  squares[thread_number()] = sum;
}

__global__ void __launch_bounds__(kThreads)
    measure_columns(const float* squares, ScaledMatrix matrix, uint8_t* message) {
  const int64_t column = thread_number();
  if (column >= matrix.columns) return;
  float sum = 0;
  for (int64_t band = 0; band < matrix.bands(); ++band) sum += squares[band * matrix.columns + column];
  message[matrix.columns_offset() + column] = core::column_byte(sum / matrix.rows);
}

// A warp has a block, and lane l its values l + 32 j.
struct LanePlaces {
  int64_t block = thread_number() / kWarp, row[kGroups], column[kGroups];
  uint32_t lane = threadIdx.x % kWarp;

  MXOPS_DEVICE explicit LanePlaces(ScaledMatrix matrix) {
    const int64_t rows_on = kWarp / matrix.columns, columns_on = kWarp % matrix.columns;
    row[0] = at(0) / matrix.columns, column[0] = at(0) % matrix.columns;
    MXOPS_UNROLL
    for (int j = 1; j < kGroups; ++j) {
      const bool wraps = column[j - 1] + columns_on >= matrix.columns;
      row[j] = row[j - 1] + rows_on + wraps;
      column[j] = column[j - 1] + columns_on - (wraps ? matrix.columns : 0);
    }
  }

  MXOPS_DEVICE int64_t at(int j) const { return block * core::kBlockValues + j * kWarp + lane; }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    encode_blocks(const T* values, ScaledMatrix matrix, uint32_t seed, uint8_t* message) {
  const LanePlaces places(matrix);
  if (places.block >= matrix.blocks()) return;
  ScaledBlock& block = reinterpret_cast<ScaledBlock*>(message)[places.block];
  uint32_t word = 0;
  MXOPS_UNROLL
  for (int j = 0; j < kGroups; ++j) {
    float x = 0;
    if (places.row[j] < matrix.rows) {
      x = without_row_factor(values[places.at(j)], message[matrix.rows_offset() + places.row[j]]) *
          core::column_inverse(message[matrix.columns_offset() + places.column[j]]);
    }
    const uint8_t step = core::step_byte(fold_in_warp(fabsf(x), Larger{}));
    const uint32_t units = int32_t(x * (1 / core::unit_of(step)));
    word |= core::random_level(units, seed, places.block * kGroups + j, places.lane) >> 4 * j;
    if (places.lane == 0) block.steps[j] = step;
  }
  block.words[places.lane] = word;
}

template <class T>
__global__ void __launch_bounds__(kThreads) decode_blocks(ScaledDecode args) {
  const ScaledMatrix matrix = args.matrix;
  const LanePlaces places(matrix);
  const float share = 1.0f / args.divisor, most = core::kLargest<T> * share;
  MXOPS_UNROLL
  for (int j = 0; j < kGroups; ++j) {
    if (places.row[j] >= matrix.rows) return;
    float sum = args.own ? float(widen(static_cast<const T*>(args.own)[places.at(j)])) * share : 0;
    for (int64_t m = 0; m < args.received.count; ++m) {
      const uint8_t* message = args.received.at<uint8_t>(m, 0);
      const ScaledBlock& block = args.received.at<ScaledBlock>(m, 0)[places.block];
      const float value = int32_t(block.words[places.lane] << 4 * j & core::kLevelBits) *
                          (core::unit_of(block.steps[j]) * share) *
                          core::column_factor(message[matrix.columns_offset() + places.column[j]]) *
                          core::row_factor(message[matrix.rows_offset() + places.row[j]]);
      sum += value > most ? most : value < -most ? -most : value;
    }
    static_cast<T*>(args.result)[places.at(j)] = narrow<T>(sum);
  }
}

}  // namespace

void run(Stream& stream, const ScaledEncode& args) {
  const ScaledMatrix matrix = args.matrix;
  float* squares = stream.scratch<float>(matrix.bands() * matrix.columns);
  visit_float(args.dtype, [&]<class T>(T) {
    const T* values = static_cast<const T*>(args.values);
    for (int round = 0; round < matrix.rounds(); ++round) {
      launch(kName, stream, thread_for_each(matrix.rows * kWarp), measure_rows<T>, values, matrix, round == 0,
             args.message);
      launch(kName, stream, thread_for_each(matrix.bands() * matrix.columns), sum_squares<T>, values, matrix,
             args.message, squares);
      launch(kName, stream, thread_for_each(matrix.columns), measure_columns, squares, matrix, args.message);
    }
    launch(kName, stream, thread_for_each(matrix.blocks() * kWarp), encode_blocks<T>, values, matrix,
           args.seed, args.message);
  });
}

void run(Stream& stream, const ScaledDecode& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    launch(kName, stream, thread_for_each(args.matrix.blocks() * kWarp), decode_blocks<T>, args);
  });
}

}  // namespace mxops::cuda
