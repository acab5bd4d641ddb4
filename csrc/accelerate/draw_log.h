// Which kernel drew from which state of the generator, and when. See replay.h. The caller locks.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <tuple>

namespace mxops::accelerate {

// On the clock of autograd's nodes, which each thread counts for itself.
struct Moment {
  uint64_t thread, next_node;
};

class DrawLog {
 public:
  using Kernels = unsigned;  // a set
  static constexpr Kernels kTorchs = 1, kOurs = 2;

  // Threads from `new_thread` on have not made a node yet.
  void begin_period(Moment now, uint64_t new_thread) { mark({now, ++period_, true, new_thread}); }

  // From now on every draw is seen.
  void begin_watching() { watched_since_ = period_; }

  // Nothing if the state has not been drawn from in this period.
  Kernels in_this_period(uint64_t state) const {
    const auto draw = draws_.lower_bound({state, period_, 0});
    return draw != draws_.end() && std::get<0>(draw->first) == state ? draw->second : 0;
  }

  // The kernels that may have drawn from the state in the forward pass that made `node`.
  Kernels behind(Moment node, uint64_t state) const {
    const auto [first, last] = periods_of(node);
    if (last < watched_since_) return kTorchs;
    Kernels own = 0, others = 0, earlier = 0, later = 0;
    for (auto draw = draws_.lower_bound({state, 0, 0}); draw != draws_.end(); ++draw) {
      const auto [its_state, period, thread] = draw->first;
      if (its_state != state) break;
      if (period < first) earlier = draw->second;
      if (period > last) later |= draw->second;
      if (first <= period && period <= last) (thread == node.thread ? own : others) |= draw->second;
    }
    const Kernels unseen = first < watched_since_ ? kTorchs : 0;
    Kernels forgotten = 0;
    for (const auto& [kernel, period] : last_forgotten_) forgotten |= period >= first ? kernel : 0;
    for (const Kernels found : {own, others, forgotten}) {
      if (found) return found | unseen;
    }
    // The switch has moved between the draw and the node, or the draw repeats none.
    for (const Kernels found : {unseen, earlier, later}) {
      if (found) return found;
    }
    return latest_forgotten_;
  }

  void add(Moment now, uint64_t state, Kernels kernel) {
    if (!is_marked(now.thread)) mark({now, period_, false});
    const auto [draw, is_new] = draws_.try_emplace({state, period_, now.thread}, kernel);
    if (is_new) by_age_.push_back(draw);
    if (by_age_.size() <= kMostRemembered) return;
    latest_forgotten_ = by_age_.front()->second;
    last_forgotten_[latest_forgotten_] = std::get<1>(by_age_.front()->first);
    draws_.erase(by_age_.front());
    by_age_.pop_front();
  }

 private:
  static constexpr size_t kMostRemembered = 1 << 16;

  // Ties a thread's clock to the periods: it moved the switch, or drew for the first time in a period.
  struct Mark {
    Moment when;
    uint64_t period;
    bool is_move;
    uint64_t new_thread = UINT64_MAX;
  };

  void mark(const Mark& latest) {
    marks_.push_back(latest);
    if (marks_.size() > kMostRemembered) marks_.pop_front();
  }

  bool is_marked(uint64_t thread) const {
    for (auto each = marks_.rbegin(); each != marks_.rend() && each->period == period_; ++each) {
      if (each->when.thread == thread) return true;
    }
    return false;
  }

  // The first and the last that it may have been made in. `node.next_node` is its own number.
  std::pair<uint64_t, uint64_t> periods_of(Moment node) const {
    uint64_t last = period_;
    for (auto each = marks_.rbegin(); each != marks_.rend(); ++each) {
      if (node.thread >= each->new_thread) return {each->period, last};
      if (each->when.thread != node.thread) continue;
      // A reentrant checkpoint draws just after its node is made.
      const uint64_t next_node = each->when.next_node - (!each->is_move && each->when.next_node > 0);
      if (next_node <= node.next_node) return {each->period, last};
      if (each->is_move) last = each->period - 1;
    }
    return {0, last};
  }

  using Draws = std::map<std::tuple<uint64_t, uint64_t, uint64_t>, Kernels>;  // by state, period and thread
  Draws draws_;
  std::deque<Draws::iterator> by_age_;
  std::deque<Mark> marks_;
  std::map<Kernels, uint64_t> last_forgotten_;  // the period, for each kernel
  Kernels latest_forgotten_ = kTorchs;
  uint64_t period_ = 0, watched_since_ = 0;
};

}  // namespace mxops::accelerate
