// Ranges of mapped pages, handed out by best fit. Free neighbours merge, so that memory which held tensors of
// one size can hold those of another. The caller locks.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>

namespace mxops {

class PagePool {
 public:
  size_t kept() const { return kept_; }

  // Null if the system has no more.
  void* take(size_t bytes) {
    bytes = (bytes + page_ - 1) & -page_;
    auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      // Pages that fit nothing must not lift the process far above what its tensors have needed.
      const size_t needed = std::max(most_lent_, lent_ + bytes);
      shrink_to(needed + std::max(needed / 8, kLeastSlack) - lent_ - bytes);
      if (!map(bytes)) return nullptr;
      fit = by_size_.lower_bound({bytes, 0});
    }
    const auto [size, start] = *fit;
    remove(start, size);
    if (size > bytes) insert(start + bytes, size - bytes);
    sizes_lent_.emplace(start, bytes);
    most_lent_ = std::max(most_lent_, lent_ += bytes);
    return reinterpret_cast<void*>(start);
  }

  bool may_own(const void* data) const { return reinterpret_cast<uintptr_t>(data) % page_ == 0; }

  // False for memory from elsewhere.
  bool take_back(void* data) {
    const auto loan = sizes_lent_.extract(reinterpret_cast<uintptr_t>(data));
    if (!loan) return false;
    lent_ -= loan.mapped();
    merge(loan.key(), loan.mapped());
    return true;
  }

  // The smallest ranges go first, being the least useful.
  void shrink_to(size_t bytes) {
    while (kept_ > bytes) {
      const auto [size, start] = *by_size_.begin();
      const size_t excess = (kept_ - bytes + kHugePage - 1) & -kHugePage,
                   rest = size - std::min(size, excess);
      remove(start, size);
      munmap(reinterpret_cast<void*>(start + rest), size - rest);
      if (rest) insert(start, rest);
    }
  }

  void forget_peak() { most_lent_ = lent_; }

 private:
  static constexpr size_t kHugePage = 2 << 20, kLeastSlack = 32 << 20;

  bool map(size_t bytes) {
    const size_t size = (bytes + kHugePage - 1) & -kHugePage, padded = size + kHugePage;
    void* mapped = mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return false;
    // Mappings grow downwards, so the highest aligned start is the one that touches the last range.
    const uintptr_t low = reinterpret_cast<uintptr_t>(mapped), start = (low + kHugePage) & -kHugePage;
    munmap(mapped, start - low);
    if (start < low + kHugePage) munmap(reinterpret_cast<void*>(start + size), low + kHugePage - start);
    madvise(reinterpret_cast<void*>(start), size, MADV_HUGEPAGE);
    merge(start, size);
    return true;
  }

  void merge(uintptr_t start, size_t size) {
    if (const auto after = by_start_.find(start + size); after != by_start_.end()) {
      size += after->second;
      remove(after->first, after->second);
    }
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      const auto [low, length] = *--before;
      if (low + length == start) remove(low, length), start = low, size += length;
    }
    insert(start, size);
  }

  void insert(uintptr_t start, size_t size) {
    by_start_.emplace(start, size);
    by_size_.emplace(size, start);
    kept_ += size;
  }

  void remove(uintptr_t start, size_t size) {
    by_start_.erase(start);
    by_size_.erase({size, start});
    kept_ -= size;
  }

  const size_t page_ = getpagesize();
  std::map<uintptr_t, size_t> by_start_;
  std::set<std::pair<size_t, uintptr_t>> by_size_;
  std::unordered_map<uintptr_t, size_t> sizes_lent_;
  size_t kept_ = 0, lent_ = 0, most_lent_ = 0;
};

}  // namespace mxops
