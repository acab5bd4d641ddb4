// Sparse products. A transposed one first sorts the entries by column.
#include "cuda/sort.cuh"
#include "cuda/sparse_sums.cuh"

namespace mxops::cuda {
namespace {

CheckedPattern checked(Stream& stream, const CsrPattern& pattern) {
  if (pattern.entries && (!pattern.rows || !pattern.columns)) throw MalformedCsr{};
  return {pattern, zero(kSparse, stream, stream.scratch<int>(1), 1)};
}

template <class A>
__global__ void spoil_if(const int* malformed, A* out, int64_t numel) {
  if (*malformed && thread_number() < numel) out[thread_number()] = NAN;
}

// Waits for the device, and throws. A CUDA graph can do neither, so there the result becomes NaN.
template <class A>
void report(Stream& stream, const int* malformed, A* out, int64_t numel) {
  cudaStreamCaptureStatus capture;
  check(cudaStreamIsCapturing(stream.handle, &capture), kSparse);
  if (capture != cudaStreamCaptureStatusNone)
    return launch(kSparse, stream, thread_for_each(numel), spoil_if<A>, malformed, out, numel);
  int found = 0;
  check(cudaMemcpyAsync(&found, malformed, sizeof(found), cudaMemcpyDeviceToHost, stream.handle), kSparse);
  check(cudaStreamSynchronize(stream.handle), kSparse);
  if (found) throw MalformedCsr{};
}

int bits_for(int64_t count) { return 64 - __builtin_clzll(std::max<int64_t>(count - 1, 1)); }

// Each entry's key is its row above its column. A sort of the low bits carries the row along.
struct Coordinates {
  uint64_t* keys;
  int column_bits;

  MXOPS_DEVICE int64_t row(int64_t entry) const { return keys[entry] >> column_bits; }
  MXOPS_DEVICE int64_t column(int64_t entry) const {
    return keys[entry] & ((uint64_t{1} << column_bits) - 1);
  }
};

__global__ void expand(CheckedPattern pattern, Coordinates out) {
  const int64_t i = thread_number();
  if (i <= pattern.rows) pattern.check_offset(i);
  if (i >= pattern.entries) return;
  const int64_t column = pattern.below(pattern.columns, pattern.read(pattern.col, i));
  out.keys[i] = uint64_t(pattern.row_of(i)) << out.column_bits | column;
}

Coordinates coordinates_of(Stream& stream, const CheckedPattern& pattern) {
  if (bits_for(pattern.rows) + bits_for(pattern.columns) > 64)
    throw std::runtime_error("mxops.sparse_dot: expected rows times columns to be below 2^63 on CUDA");
  const Coordinates out{stream.scratch<uint64_t>(pattern.entries), bits_for(pattern.columns)};
  launch(kSparse, stream, thread_for_each(std::max(pattern.entries, pattern.rows + 1)), expand, pattern, out);
  return out;
}

template <class T>
__global__ void widen_to_words(const T* values, int64_t* words, int64_t count) {
  if (thread_number() < count)
    words[thread_number()] = bit_cast<int64_t>(double(widen(values[thread_number()])));
}

// The CSR form of the transpose, from entries in the order of their columns.
template <class T>
__global__ void compress(Coordinates at, const int64_t* words, CsrPattern shape, int64_t* crow, int64_t* col,
                         T* values) {
  const int64_t i = thread_number();
  if (i < shape.entries) {
    col[i] = at.row(i);
    values[i] = narrow<T>(bit_cast<double>(words[i]));
  }
  if (i > shape.columns) return;
  int64_t low = 0, high = shape.entries;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    at.column(middle) < i ? low = middle + 1 : high = middle;
  }
  crow[i] = low;
}

template <class T>
void multiply_transposed(Stream& stream, const CheckedPattern& pattern, const CsrProduct& args) {
  const int64_t entries = pattern.entries;
  Coordinates at = coordinates_of(stream, pattern);
  Pairs pairs{at.keys, stream.scratch<int64_t>(entries)};
  launch(kSparse, stream, thread_for_each(entries), widen_to_words<T>, static_cast<const T*>(args.values),
         pairs.values, entries);
  if (entries) pairs = sorted(kSparse, stream, pairs, entries, pattern.columns - 1);
  at.keys = pairs.keys;
  int64_t *crow = stream.scratch<int64_t>(pattern.columns + 1), *col = stream.scratch<int64_t>(entries);
  T* values = stream.scratch<T>(entries);
  launch(kSparse, stream, thread_for_each(std::max(entries, pattern.columns + 1)), compress<T>, at,
         pairs.values, CsrPattern(pattern), crow, col, values);
  multiply(stream, {{DType::int64, pattern.columns, pattern.rows, entries, crow, col}, pattern.malformed},
           values, args);
}

// `lanes` adjacent lanes share an entry.
template <class T, int N>
__global__ void sample_products(CsrSampledDot args, Coordinates at, int lanes) {
  const int64_t e = thread_number() >> (31 - __clz(lanes));
  const int lane = threadIdx.x & (lanes - 1);
  const bool exists = e < args.pattern.entries;
  Acc<T> sum = 0;
  for (int64_t j = lane * N; exists && j < args.width; j += lanes * N) {
    const auto left = load<N>(static_cast<const T*>(args.left.data), at.row(e) * args.left.pitch + j);
    const auto right = load<N>(static_cast<const T*>(args.right.data), at.column(e) * args.right.pitch + j);
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) sum = OneLane<Acc<T>>::fma(widen(left[i]), widen(right[i]), sum);
  }
  sum = fold_in_warp(sum, Plus{}, lanes);
  if (exists && lane == 0) static_cast<Acc<T>*>(args.out)[e] = sum;
}

}  // namespace

void run(Stream& stream, const CsrDot& args) {
  const CheckedPattern pattern = checked(stream, args.pattern);
  visit_float(args.dtype, [&]<class T>(T) {
    multiply(stream, pattern, static_cast<const T*>(args.values), args);
    report(stream, pattern.malformed, static_cast<Acc<T>*>(args.out), pattern.rows * args.width);
  });
}

void run(Stream& stream, const CsrTransposedDot& args) {
  const CheckedPattern pattern = checked(stream, args.pattern);
  visit_float(args.dtype, [&]<class T>(T) {
    multiply_transposed<T>(stream, pattern, args);
    report(stream, pattern.malformed, static_cast<Acc<T>*>(args.out), pattern.columns * args.width);
  });
}

void run(Stream& stream, const CsrSampledDot& args) {
  const CheckedPattern pattern = checked(stream, args.pattern);
  const Coordinates at = coordinates_of(stream, pattern);
  visit_float(args.dtype, [&]<class T>(T) {
    const int pack = args.width % kPack<T> ? 1 : kPack<T>,
              lanes = power_of_two_for(args.width / pack / 2, kWarp);
    launch(kSparse, stream, thread_for_each(pattern.entries * lanes),
           pack == 1 ? sample_products<T, 1> : sample_products<T, kPack<T>>, args, at, lanes);
    report(stream, pattern.malformed, static_cast<Acc<T>*>(args.out), pattern.entries);
  });
}

}  // namespace mxops::cuda
