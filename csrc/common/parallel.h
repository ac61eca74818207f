// Running on torch's own OpenMP threads. A second set would fight them for the cores.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <new>

#include "common/types.h"

namespace gt {

// Calls body(0) to body(count - 1), which must not throw. `threads` is torch's thread count. The
// team always has that size, because libgomp ends the threads that a smaller team leaves out.
template <class Body>
void parallel(Index count, [[maybe_unused]] int threads, const Body& body) {
  if (count == 1) return body(0);
  // Rounding and flushing denormals are set for each thread, and one output must have one setting.
  femode_t callers;
  fegetmode(&callers);
#pragma omp parallel for schedule(static, 1) num_threads(threads)
  for (Index task = 0; task < count; ++task) {
    femode_t own;
    fegetmode(&own);
    fesetmode(&callers);
    body(task);
    fesetmode(&own);
  }
}

// Tasks that workers take as they go, so that a slow or late one holds nobody up. Each works
// through a range of its own, so that threads seldom write to one cache line, and then helps with
// others'.
class Tasks {
 public:
  static Index bytes_for(Index workers) { return workers * Index{sizeof(Cursor)}; }

  Tasks(void* memory, Index count, Index workers)
      : cursors_(static_cast<Cursor*>(memory)), count_(count), workers_(workers) {
    for (Index worker = 0; worker < workers; ++worker)
      new (cursors_ + worker) Cursor{start(worker)};
  }

  // `body(task, is_last_of_range)` returns whether to go on.
  template <class Body>
  void work_as(Index worker, const Body& body) const {
    // With a task each, helping would only cost a look at every other worker's cache line.
    const Index ranges = count_ > workers_ ? std::min(workers_, kMostHelped + 1) : 1;
    for (Index turn = 0; turn < ranges; ++turn) {
      const Index owner = (worker + turn * workers_ / ranges) % workers_;
      const Index end = start(owner + 1);
      std::atomic<Index>& next = cursors_[owner].next;
      while (next.load(std::memory_order_relaxed) < end) {
        const Index task = next.fetch_add(1, std::memory_order_relaxed);
        if (task < end && !body(task, task + 1 == end)) return;
      }
    }
  }

 private:
  // They are spread over the team, since slow cores tend to have neighbouring numbers.
  static constexpr Index kMostHelped = 15;
  struct Cursor {
    std::atomic<Index> next;
    std::array<char, 56> rest_of_line{};
  };

  [[nodiscard]] Index start(Index worker) const { return count_ * worker / workers_; }

  Cursor* cursors_;
  Index count_, workers_;
};

// The start of the `part`th of `parts` near-equal shares of `total`, in multiples of `unit`.
constexpr Index share_start(Index total, Index unit, Index parts, Index part) {
  const Index start = ceil_div(total, unit) * part / parts * unit;
  return start < total ? start : total;
}

}  // namespace gt
