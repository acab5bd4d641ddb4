// Copies of rows that an index picks.
#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "kernel/rows.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrainBytes = 1 << 16, kAhead = 16, kMostFetched = 512;

template <class Copy>
__attribute__((noinline)) void for_each_row(GatherRows args, int64_t begin, int64_t end, Copy copy) {
  const auto* source = static_cast<const char*>(args.source);
  const int64_t bytes = args.row_bytes;
  char* to = static_cast<char*>(args.result) + begin * bytes;
  for (int64_t e = begin; e < end; ++e, to += bytes) {
    const char* later = source + args.index[min(e + kAhead, end - 1)] * bytes;
    prefetch(later, 0);
    for (int64_t at = 64; at < min(bytes, kMostFetched); at += 64) prefetch(later, at);
    copy(to, source + args.index[e] * bytes);
  }
}

// In pieces of the largest size that fits a row. The last piece may overlap the one before it.
template <int Piece>
void copy_rows(const GatherRows& args, int64_t begin, int64_t end) {
  const int64_t last = args.row_bytes - Piece;
  if constexpr (Piece > 1) {
    if (last < 0) return copy_rows<Piece / 2>(args, begin, end);
  }
  for_each_row(args, begin, end, [last](char* to, const char* from) {
    for (int64_t at = 0; at < last; at += Piece) {
      __builtin_memcpy(to + at, from + at, Piece);
      asm("");  // or GCC would turn the loop into a call
    }
    __builtin_memcpy(to + last, from + last, Piece);
  });
}

void stream_rows(const GatherRows& args, int64_t begin, int64_t end) {
  for_each_row(args, begin, end, [bytes = args.row_bytes](char* to, const char* from) {
    for (int64_t at = 0; at < bytes; at += kVectorBytes)
      stream(reinterpret_cast<int32_t*>(to + at), load_bytes<Vec<int32_t>>(from + at));
  });
  finish_streaming();
}

}  // namespace

void run(Target, const GatherRows& args) {
  const bool streams =
      args.bypasses_cache && (reinterpret_cast<uintptr_t>(args.result) | args.row_bytes) % kVectorBytes == 0;
  parallel_for(args.entries, grain_for(kGrainBytes, args.row_bytes + 8), [&](int64_t begin, int64_t end) {
    streams ? stream_rows(args, begin, end) : copy_rows<kVectorBytes>(args, begin, end);
  });
}

}  // namespace mxops::cpu
