#include "runtime/system_memory.h"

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

}  // namespace mxops::system_memory
