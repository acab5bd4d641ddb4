#include "accelerate/ledger.h"

#include <ATen/record_function.h>
#include <c10/util/hash.h>

#include <chrono>
#include <cstdio>

#include "runtime/plain.h"

namespace mxops::accelerate::ledger {
namespace {

struct Line {
  std::atomic<uint64_t> hash, calls, nanoseconds;
  char text[168];  // kind, name and reason, with tabs between them
};
static_assert(sizeof(Line) == 192);

std::span<Line> lines;
thread_local Frame* innermost = nullptr;

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A hash table whose lines are claimed for good. There are more of them than torch has operators.
void add(const char* kind, const char* name, const char* reason, int64_t nanoseconds) {
  using Text = std::string_view;
  const uint64_t hash = uint64_t(c10::get_hash(Text(kind), Text(name), Text(reason))) << 1 | 1;
  for (size_t i = 0; i < lines.size(); ++i) {
    Line& line = lines[(hash / 2 + i) % lines.size()];
    uint64_t found = line.hash.load(std::memory_order_relaxed);
    if (found == 0 && line.hash.compare_exchange_strong(found, hash)) {
      std::snprintf(line.text, sizeof(line.text), "%s\t%s\t%s", kind, name, reason);
    } else if (found != hash) {
      continue;
    }
    line.calls.fetch_add(1, std::memory_order_relaxed);
    line.nanoseconds.fetch_add(nanoseconds, std::memory_order_relaxed);
    return;
  }
}

struct TorchCall final : at::ObserverContext {
  Frame frame;
};

std::unique_ptr<at::ObserverContext> on_entry(const at::RecordFunction& function) {
  if (!std::string_view(function.name()).starts_with("aten::")) return nullptr;
  auto call = std::make_unique<TorchCall>();
  enter(call->frame, function.name() + 6, false);
  return call;
}

void on_exit(const at::RecordFunction&, at::ObserverContext* call) {
  if (call) leave(static_cast<TorchCall*>(call)->frame);
}

}  // namespace

void open(std::span<std::byte> memory) {
  TORCH_CHECK(!is_open, "mxops: this process already keeps a report");
  lines = {reinterpret_cast<Line*>(memory.data()), memory.size() / sizeof(Line)};
  at::addGlobalCallback(at::RecordFunctionCallback(on_entry, on_exit).scopes({at::RecordScope::FUNCTION}));
  is_open.store(true, std::memory_order_release);
}

void enter(Frame& frame, const char* name, bool is_stand_in) {
  Frame* outer = std::exchange(innermost, &frame);
  const bool is_within_served = outer && (outer->is_served || outer->is_within_served);
  frame = {name, nullptr, outer, now(), 0, is_stand_in, is_stand_in, is_within_served, false};
}

// Every moment goes to one line: that of the served call around it, or else that of the innermost call.
void leave(Frame& frame) {
  Frame* outer = innermost = frame.outer;
  if (frame.is_within_served) return;
  const int64_t time = now() - frame.start, own_time = time - frame.inner_time;
  if (outer) outer->inner_time += time;
  if (frame.is_served) {
    add("served", frame.name, "", own_time);
  } else if (!frame.is_counted_within) {
    frame.is_stand_in ? add("declined", frame.name, frame.reason ? frame.reason : kUnusual, own_time)
                      : add("torch", frame.name, "", own_time);
  }
  if (!frame.is_stand_in) return;
  if (outer && !outer->is_stand_in) outer->is_counted_within = true;  // the operator that led here
  // `softmax` calls `_softmax`, and attention passes through one stand-in to reach another. Each is one call.
  for (; outer; outer = outer->outer) {
    if (std::string_view(outer->name) == frame.name) outer->is_counted_within = true;
  }
}

void note_reason(const char* reason) {
  if (innermost && !innermost->reason) innermost->reason = reason;
}

}  // namespace mxops::accelerate::ledger
