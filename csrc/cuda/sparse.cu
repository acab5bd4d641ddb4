// Sparse products as sums of runs of entries. Every thread has the same number of entries, whatever the rows'
// lengths, and there are no atomics, so results repeat.
#include "cuda/lanes.cuh"
#include "cuda/memory.cuh"
#include "cuda/reduce.cuh"
#include "cuda/sort.cuh"
#include "kernel/sparse.h"

namespace mxops::cuda {
namespace {

constexpr const char* kName = "sparse_dot";

// Each entry's row and column. They are in range even if the pattern is malformed.
struct Coordinates {
  int64_t *row, *column;
  int* malformed;
};

template <class Index>
__global__ void expand(CsrPattern pattern, Coordinates out) {
  const Index *crow = static_cast<const Index*>(pattern.crow), *col = static_cast<const Index*>(pattern.col);
  const int64_t i = thread_number();
  bool bad = i == 0 && (crow[0] != 0 || crow[pattern.rows] != pattern.entries);
  bad |= i < pattern.rows && crow[i] > crow[i + 1];
  if (i < pattern.entries) {
    int64_t low = 0, high = pattern.rows - 1;
    while (low < high) {
      const int64_t middle = high - (high - low) / 2;
      crow[middle] <= i ? low = middle : high = middle - 1;
    }
    const bool in_range = uint64_t(col[i]) < uint64_t(pattern.columns);
    out.row[i] = low;
    out.column[i] = in_range ? col[i] : 0;
    bad |= !in_range;
  }
  if (bad) *out.malformed = 1;
}

Coordinates coordinates_of(Stream& stream, const CsrPattern& pattern) {
  if (pattern.entries && (!pattern.rows || !pattern.columns)) throw MalformedCsr{};
  const Coordinates out{stream.scratch<int64_t>(pattern.entries), stream.scratch<int64_t>(pattern.entries),
                        zero(kName, stream, stream.scratch<int>(1), 1)};
  launch(kName, stream, thread_for_each(std::max(pattern.entries, pattern.rows + 1)),
         pattern.index_type == DType::int32 ? expand<int32_t> : expand<int64_t>, pattern, out);
  return out;
}

template <class A>
__global__ void spoil_if(const int* malformed, A* out, int64_t numel) {
  if (*malformed && thread_number() < numel) out[thread_number()] = NAN;
}

// Waits for the device, and throws. A CUDA graph can do neither, so there the result becomes NaN.
template <class A>
void report(Stream& stream, const int* malformed, A* out, int64_t numel) {
  cudaStreamCaptureStatus capture;
  check(cudaStreamIsCapturing(stream.handle, &capture), kName);
  if (capture != cudaStreamCaptureStatusNone)
    return launch(kName, stream, thread_for_each(numel), spoil_if<A>, malformed, out, numel);
  int found = 0;
  check(cudaMemcpyAsync(&found, malformed, sizeof(found), cudaMemcpyDeviceToHost, stream.handle), kName);
  check(cudaStreamSynchronize(stream.handle), kName);
  if (found) throw MalformedCsr{};
}

constexpr int64_t kNoTarget = -1;

// Term i adds `values[e]` times row `source[e]` of `dense` to the result's row `target[i]`, where e is
// `order[i]`. Equal targets are adjacent. An array that is null stands for ones, or for 0, 1, 2, ...
template <class T>
struct Terms {
  int64_t count;
  const int64_t *target, *order, *source;
  const T *values, *dense;
  int64_t pitch;
};

// A run that goes on from the piece before is left here, as a term of the next launch.
template <class A>
struct Carries {
  int64_t* target;
  A* sums;
};

// A thread has N columns of one piece of `length` terms.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    add_runs(Terms<T> terms, int64_t length, int64_t width, Acc<T>* out, Carries<Acc<T>> carries) {
  using A = Acc<T>;
  const int64_t piece = thread_number() / (width / N), left = thread_number() % (width / N) * N;
  const int64_t begin = piece * length, end = begin + length < terms.count ? begin + length : terms.count;
  if (begin >= end) return;
  int64_t target = terms.target[begin];
  bool carried = begin > 0 && terms.target[begin - 1] == target;
  if (left == 0 && carries.target) carries.target[piece] = carried ? target : kNoTarget;

  A sums[N] = {};
  for (int64_t i = begin; i < end; ++i) {
    const int64_t next = i + 1 < end ? terms.target[i + 1] : kNoTarget;
    if (target != kNoTarget) {
      const int64_t e = terms.order ? terms.order[i] : i;
      const A value = terms.values ? widen(terms.values[e]) : 1;
      const auto row = load<N>(terms.dense, (terms.source ? terms.source[e] : e) * terms.pitch + left);
      MXOPS_UNROLL
      for (int j = 0; j < N; ++j) sums[j] = OneLane<A>::fma(value, widen(row.values[j]), sums[j]);
      if (next != target) {
        A* to = carried ? carries.sums + piece * width : out + target * width;
        const auto before = carried ? Pack<A, N>{} : load<N>(to, left);
        store<N>(to, left, {0, N}, [&](int j) { return before.values[j] + sums[j]; });
        MXOPS_UNROLL
        for (A& sum : sums) sum = 0;
      }
    }
    carried &= next == target;
    target = next;
  }
}

template <class T>
void add_terms(Stream& stream, const Terms<T>& terms, int64_t width, Acc<T>* out) {
  using A = Acc<T>;
  // Longer pieces for wider rows keep the carries about as large as the entries.
  const int64_t length = std::clamp<int64_t>(width / 2, 16, 256), pieces = ceil_div(terms.count, length);
  Carries<A> carries{};
  if (pieces > 1) carries = {stream.scratch<int64_t>(pieces), stream.scratch<A>(pieces * width)};
  const bool packed = width % kPack<T> == 0;
  launch(kName, stream, thread_for_each(pieces * (packed ? width / kPack<T> : width)),
         packed ? add_runs<T, kPack<T>> : add_runs<T, 1>, terms, length, width, out, carries);
  if (pieces > 1)
    add_terms(stream, Terms<A>{pieces, carries.target, nullptr, nullptr, nullptr, carries.sums, width}, width,
              out);
}

__global__ void count_up(int64_t* numbers, int64_t count) {
  if (thread_number() < count) numbers[thread_number()] = thread_number();
}

void product(Stream& stream, const CsrProduct& args, bool transposed) {
  const int64_t entries = args.pattern.entries;
  const int64_t numel = (transposed ? args.pattern.columns : args.pattern.rows) * args.width;
  const Coordinates at = coordinates_of(stream, args.pattern);
  const int64_t *target = at.row, *order = nullptr, *source = at.column;
  if (transposed && entries) {
    Pairs pairs{reinterpret_cast<uint64_t*>(at.column), stream.scratch<int64_t>(entries)};
    launch(kName, stream, thread_for_each(entries), count_up, pairs.values, entries);
    pairs = sorted(kName, stream, pairs, entries, args.pattern.columns - 1);
    target = reinterpret_cast<const int64_t*>(pairs.keys);
    order = pairs.values;
    source = at.row;
  }
  visit_float(args.dtype, [&]<class T>(T) {
    Acc<T>* out = zero(kName, stream, static_cast<Acc<T>*>(args.out), numel);
    const Terms<T> terms{entries,
                         target,
                         order,
                         source,
                         static_cast<const T*>(args.values),
                         static_cast<const T*>(args.b.data),
                         args.b.pitch};
    if (numel) add_terms(stream, terms, args.width, out);
    report(stream, at.malformed, out, numel);
  });
}

// `lanes` adjacent lanes share an entry.
template <class T>
__global__ void sample_products(CsrSampledDot args, Coordinates at, int lanes) {
  const int64_t e = thread_number() >> (31 - __clz(lanes));
  const int lane = threadIdx.x & (lanes - 1);
  const bool exists = e < args.pattern.entries;
  Acc<T> sum = 0;
  for (int64_t j = lane; exists && j < args.width; j += lanes) {
    const T left = static_cast<const T*>(args.left.data)[at.row[e] * args.left.pitch + j];
    const T right = static_cast<const T*>(args.right.data)[at.column[e] * args.right.pitch + j];
    sum = OneLane<Acc<T>>::fma(widen(left), widen(right), sum);
  }
  sum = fold_in_warp(sum, Plus{}, lanes);
  if (exists && lane == 0) static_cast<Acc<T>*>(args.out)[e] = sum;
}

}  // namespace

void run(Stream& stream, const CsrDot& args) { product(stream, args, false); }
void run(Stream& stream, const CsrTransposedDot& args) { product(stream, args, true); }

void run(Stream& stream, const CsrSampledDot& args) {
  const Coordinates at = coordinates_of(stream, args.pattern);
  const int lanes = power_of_two_for(args.width, kWarp);
  visit_float(args.dtype, [&]<class T>(T) {
    launch(kName, stream, thread_for_each(args.pattern.entries * lanes), sample_products<T>, args, at, lanes);
    report(stream, at.malformed, static_cast<Acc<T>*>(args.out), args.pattern.entries);
  });
}

}  // namespace mxops::cuda
