// Reductions over each row's run of entries. Long runs are cut by their length alone, so that threads share a
// hub's work and any number of them gives the same result.
#pragma once

#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Row i has the entries from `starts[i]` up to `starts[i + 1]`, and is skipped if there are none. A `Fold`
// keeps a row's partial result in `size` numbers of its type `State`:
//   clear(state), or open(row, state)   begin a piece, or a row
//   add(state, begin, end)              takes in entries
//   merge(state, later)                 takes in a piece
//   close(row, entries, state)          writes the result
template <class Start, class Fold>
void fold_segments(const Start* starts, int64_t rows, const Fold& fold) {
  using State = typename Fold::State;
  constexpr int64_t kPiece = 2048, kJobVectors = 1 << 14;
  struct Piece {
    int64_t begin, end;
  };
  std::vector<Piece> pieces;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t begin = starts[row], end = starts[row + 1];
    for (int64_t at = begin; end - begin > kPiece && at < end; at += kPiece)
      pieces.push_back({at, min(at + kPiece, end)});
  }
  const int64_t pitch = round_up(fold.size, 64 / sizeof(State));
  const Scratch<State> partials(pieces.size() * pitch);
  parallel_jobs(pieces.size(), 1, [&](auto next_job) {
    for (int64_t i; next_job(i);) {
      fold.clear(&partials[i * pitch]);
      fold.add(&partials[i * pitch], pieces[i].begin, pieces[i].end);
    }
  });

  // A job takes the rows that start within its share of the entries.
  const int64_t share = grain_for(kJobVectors, 2 + fold.size / kLanes<State>);
  parallel_jobs(ceil_div(starts[rows], share), 1, [&](auto next_job) {
    const Scratch<State> state(pitch);
    for (int64_t job; next_job(job);) {
      int64_t row = std::lower_bound(starts, starts + rows, job * share) - starts;
      for (; row < rows && starts[row] < (job + 1) * share; ++row) {
        const int64_t begin = starts[row], count = starts[row + 1] - begin;
        if (count == 0) continue;
        fold.open(row, state.data());
        if (count <= kPiece) {
          fold.add(state.data(), begin, begin + count);
        } else {
          const int64_t first = std::partition_point(pieces.begin(), pieces.end(),
                                                     [&](Piece piece) { return piece.begin < begin; }) -
                                pieces.begin();
          for (int64_t i = 0; i < ceil_div(count, kPiece); ++i)
            fold.merge(state.data(), &partials[(first + i) * pitch]);
        }
        fold.close(row, count, state.data());
      }
    }
  });
}

// Asks for the start of a row that is about to be read.
MXOPS_INLINE void prefetch_row(const void* base, int64_t row, int64_t row_bytes) {
  const int64_t first = uint64_t(row) * row_bytes, bytes = min<int64_t>(row_bytes, 512);
  for (int64_t at = 0; at < bytes; at += 64) prefetch(base, uint64_t(first) + at);
  prefetch(base, uint64_t(first) + bytes - 1);
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
