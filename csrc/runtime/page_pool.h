// Mapped pages, handed out by best fit. Each is lent to a tensor, kept for the next one, or vacant: an
// address with no memory behind it. The caller locks.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/page_ranges.h"

namespace mxops {

class PagePool {
 public:
  static constexpr size_t kHugePage = 2 << 20;

  // How far memory may rise above the most that the program has needed.
  static size_t with_slack(size_t needed) { return needed + std::max<size_t>(needed / 8, 32 << 20); }

  size_t kept() const { return kept_.bytes(); }
  size_t lent() const { return lent_; }
  size_t most_lent_since_last_asked() { return std::exchange(most_lent_lately_, lent_); }

  // Null if the system has no more.
  void* take(size_t bytes) {
    bytes = (bytes + page_ - 1) & -page_;
    const auto fit = kept_.best_fit(bytes);
    const auto loan = fit ? kept_.cut_start(*fit, bytes) : fresh(bytes);
    if (!loan) return nullptr;
    sizes_lent_.emplace(loan->start, bytes);
    most_lent_ = std::max(most_lent_, lent_ += bytes);
    most_lent_lately_ = std::max(most_lent_lately_, lent_);
    return loan->data();
  }

  bool may_own(const void* data) const { return reinterpret_cast<uintptr_t>(data) % page_ == 0; }

  // Nothing for memory from elsewhere.
  std::optional<Range> take_back(void* data) {
    const auto loan = sizes_lent_.extract(reinterpret_cast<uintptr_t>(data));
    if (!loan) return std::nullopt;
    const Range range{loan.key(), loan.mapped()};
    lent_ -= range.size;
    kept_.add(range);
    return range;
  }

  // The smallest ranges go first, being the least useful.
  void shrink_to(size_t bytes, size_t* resident = nullptr) {
    while (kept() > bytes) {
      const Range smallest = *kept_.best_fit(0);
      const Range excess =
          kept_.cut_end(smallest, std::min(smallest.size, (kept() - bytes + kHugePage - 1) & -kHugePage));
      if (resident) *resident += os::resident_bytes(excess);
      vacate(excess);
    }
  }

  // For when addresses are what runs out.
  void unmap_vacant() {
    while (const auto range = vacant_.best_fit(0)) {
      if (!unmap(*range)) break;
    }
  }

  void forget_peak() { most_lent_ = lent_, traded_ = 0; }

  // The starts of huge pages that could back lent or kept memory, and do not yet.
  std::set<uintptr_t> on_small_pages;

 private:
  // A process may have only 65,530 mappings. So they are large, and only large holes are cut into them.
  static constexpr size_t kLeastMapping = 64 << 20, kLeastHole = 32 << 20;

  std::optional<Range> fresh(size_t bytes) {
    // Pages that fit nothing must not lift the process far above what its tensors have needed.
    shrink_to(with_slack(std::max(most_lent_, lent_ + bytes)) - lent_ - bytes, &traded_);
    if (!vacant_.best_fit(bytes)) {
      const size_t size = std::max(kLeastMapping, (bytes + kHugePage - 1) & -kHugePage);
      void* mapped = map(nullptr, size, 0);
      if (mapped == MAP_FAILED) return std::nullopt;
      vacant_.add({reinterpret_cast<uintptr_t>(mapped), size});
    }
    // Mappings grow downwards, so what is left will join the next one.
    const Range range = vacant_.cut_end(*vacant_.best_fit(bytes), bytes);
    for (uintptr_t at = range.start & -kHugePage; at < range.end(); at += kHugePage)
      on_small_pages.insert(at);
    // Huge pages are far cheaper to fill. Up to what was given up, they take no memory that was not taken
    // before.
    if (const size_t huge = std::min(traded_, bytes); huge >= 2 * kHugePage) {
      os::ask_for_huge_pages({range.start, huge});
      traded_ -= huge;
    }
    return range;
  }

  void vacate(Range range) {
    on_small_pages.erase(on_small_pages.lower_bound(range.start & -kHugePage),
                         on_small_pages.lower_bound(range.end()));
    const Range hole = vacant_.add(range);
    if (hole.size >= kLeastHole && unmap(hole)) return;
    // Only a new mapping forgets that huge pages were asked for.
    if (range.size < kHugePage || map(range.data(), range.size, MAP_FIXED) == MAP_FAILED)
      madvise(range.data(), range.size, MADV_DONTNEED);
  }

  static void* map(void* at, size_t size, int flags) {
    return mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  }

  bool unmap(Range hole) {
    if (munmap(hole.data(), hole.size)) return false;
    vacant_.remove(hole);
    return true;
  }

  const size_t page_ = os::page_bytes();
  PageRanges kept_, vacant_;
  std::unordered_map<uintptr_t, size_t> sizes_lent_;
  size_t lent_ = 0, most_lent_ = 0, most_lent_lately_ = 0;
  size_t traded_ = 0;  // written pages that were given up for fresh ones
};

}  // namespace mxops
