#include "runtime/system_memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

namespace mxops::system_memory {

std::optional<size_t> resident_bytes() {
  size_t mapped, resident;
  if (!(std::ifstream("/proc/self/statm") >> mapped >> resident)) return std::nullopt;
  return resident * getpagesize();
}

size_t resident_bytes(Range range) {
  std::vector<unsigned char> pages(range.size / getpagesize());
  mincore(range.data(), range.size, pages.data());
  return std::ranges::count_if(pages, [](unsigned char page) { return page & 1; }) * getpagesize();
}

bool limits_addresses() {
  const auto is_set = [](auto kind) {
    rlimit limit;
    return getrlimit(kind, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return is_set(RLIMIT_AS) || is_set(RLIMIT_DATA);
}

bool has_huge_pages_on_request() {
  std::string choices;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), choices);
  return choices.find("[madvise]") != std::string::npos;
}

bool settle_on_huge_page(Range range) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1 on
  if (resident_bytes(range) < range.size) return false;
  madvise(range.data(), range.size, kCollapse);
  return true;
}

bool unload_file_pages(Range range) {
  constexpr uint64_t kPresent = 1ull << 63, kSwapped = 1ull << 62, kOfFile = 1ull << 61;
  const uintptr_t page = getpagesize(), first = (range.start + page - 1) / page, end = range.end() / page;
  if (end <= first) return false;
  std::vector<uint64_t> entries(end - first);
  std::ifstream map;
  map.rdbuf()->pubsetbuf(nullptr, 0);  // it can be read only in whole entries
  map.open("/proc/self/pagemap", std::ios::binary);
  const auto is_own = [](uint64_t entry) { return entry & (kPresent | kSwapped) && !(entry & kOfFile); };
  return map.seekg(first * 8).read(reinterpret_cast<char*>(entries.data()), entries.size() * 8) &&
         std::ranges::none_of(entries, is_own) &&
         madvise(reinterpret_cast<void*>(first * page), entries.size() * page, MADV_DONTNEED) == 0;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace mxops::system_memory
