// Ranges of addresses. Neighbours merge, so that memory which held tensors of one size can hold another's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "system/system.h"

namespace mxops {

class PageRanges {
 public:
  size_t bytes() const { return bytes_; }

  // The smallest of at least this size.
  std::optional<Range> best_fit(size_t size) const {
    const auto fit = by_size_.lower_bound({size, 0});
    return fit == by_size_.end() ? std::nullopt : std::optional(Range{fit->second, fit->first});
  }

  // Returns what it has become a part of.
  Range add(Range range) {
    if (const auto after = by_start_.find(range.end()); after != by_start_.end()) {
      range.size += after->second;
      remove({after->first, after->second});
    }
    if (auto before = by_start_.lower_bound(range.start); before != by_start_.begin()) {
      --before;
      if (const Range low{before->first, before->second}; low.end() == range.start) {
        remove(low);
        range = {low.start, low.size + range.size};
      }
    }
    by_start_.emplace(range.start, range.size);
    by_size_.emplace(range.size, range.start);
    bytes_ += range.size;
    return range;
  }

  void remove(Range whole) {
    by_start_.erase(whole.start);
    by_size_.erase({whole.size, whole.start});
    bytes_ -= whole.size;
  }

  Range cut_start(Range whole, size_t size) {
    remove(whole);
    if (whole.size > size) add({whole.start + size, whole.size - size});
    return {whole.start, size};
  }

  Range cut_end(Range whole, size_t size) {
    remove(whole);
    if (whole.size > size) add({whole.start, whole.size - size});
    return {whole.end() - size, size};
  }

 private:
  std::map<uintptr_t, size_t> by_start_;
  std::set<std::pair<size_t, uintptr_t>> by_size_;
  size_t bytes_ = 0;
};

}  // namespace mxops
