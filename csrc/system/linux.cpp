#include "system/system.h"

#ifdef MXOPS_LINUX

#include <malloc.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace mxops::os {

ArmFeatures arm_features() {
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return {bool(first >> 20 & 1), bool(second >> 14 & 1), bool(first >> 10 & 1)};
}

std::optional<int64_t> cache_bytes(int wanted_level) {
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int level, kilobytes;
    std::string type;
    if (!(std::ifstream(folder + "/level") >> level && std::ifstream(folder + "/type") >> type &&
          std::ifstream(folder + "/size") >> kilobytes)) {
      return std::nullopt;
    }
    if (level == wanted_level && type != "Instruction") return int64_t{kilobytes} << 10;
  }
}

bool was_forked() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  constexpr unsigned kForkedWithoutExec = 0x40;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

bool counts_resident_pages() { return true; }

std::optional<size_t> resident_bytes() {
  size_t mapped, resident;
  if (!(std::ifstream("/proc/self/statm") >> mapped >> resident)) return std::nullopt;
  return resident * page_bytes();
}

size_t resident_bytes(Range range) {
  std::vector<unsigned char> pages(range.size / page_bytes());
  mincore(range.data(), range.size, pages.data());
  return std::ranges::count_if(pages, [](unsigned char page) { return page & 1; }) * page_bytes();
}

bool has_huge_pages_on_request() {
  std::string choices;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), choices);
  return choices.find("[madvise]") != std::string::npos;
}

void ask_for_huge_pages(Range range) {
  const uintptr_t page = page_bytes(), first = (range.start + page - 1) & -page;
  madvise(reinterpret_cast<void*>(first), (range.end() - first) & -page, MADV_HUGEPAGE);
}

bool settle_on_huge_page(Range range) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1 on
  if (resident_bytes(range) < range.size) return false;
  madvise(range.data(), range.size, kCollapse);
  return true;
}

bool unload_file_pages(Range range) {
  constexpr uint64_t kPresent = 1ull << 63, kSwapped = 1ull << 62, kOfFile = 1ull << 61;
  const uintptr_t page = page_bytes(), first = (range.start + page - 1) / page, end = range.end() / page;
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

}  // namespace mxops::os

#endif
