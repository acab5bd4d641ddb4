// Keeps large freed blocks for the next tensors, since the system clears and maps every fresh page.
#pragma once

#include <c10/core/Allocator.h>

namespace mxops::memory_reuse {

// The most that is kept, in bytes. 0 turns reuse off and gives everything back.
void set_cap(size_t bytes);

// While one lives, this thread's tensors reuse pages even without a cap, up to a small one of their own.
class Workspace {
 public:
  Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();
};

size_t kept_bytes();

// Gives back all that is kept, and returns how much that was.
size_t release();

bool serves(size_t bytes);

c10::Allocator* allocator();

}  // namespace mxops::memory_reuse
