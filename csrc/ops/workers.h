// Sharing a call's tasks among threads that each need working memory of their own.
#pragma once

#include <algorithm>
#include <atomic>

#include "common/parallel.h"
#include "common/scratch.h"

namespace gt {

struct Workers {
  Index most;
  Index room;   // bytes, for all of them together. There are fewer if they would need more.
  int threads;  // torch's count
  Scratch& scratch;

  // Runs tasks 0 to count - 1 until one returns false, and says whether none did. Each thread gets
  // a worker from `make(arena)`, and calls `run(worker, task, is_last_of_range)`.
  template <class Make, class Run>
  [[nodiscard]] bool share(Index count, const Make& make, const Run& run) const {
    Arena measure;
    [[maybe_unused]] const auto measured = make(measure);
    const Index bytes = measure.bytes();
    const Index fitting = room / (bytes + Tasks::bytes_for(1));
    const Index workers = std::max<Index>(std::min({most, count, fitting}), 1);
    auto* const memory =
        static_cast<char*>(scratch.take(Tasks::bytes_for(workers) + workers * bytes));
    const Tasks tasks(memory, count, workers);
    std::atomic<bool> passed{true};
    parallel(workers, threads, [&](Index own) {
      Arena arena(memory + Tasks::bytes_for(workers) + own * bytes);
      auto worker = make(arena);
      tasks.work_as(own, [&](Index task, bool is_last) {
        if (!run(worker, task, is_last)) passed = false;
        return passed.load();
      });
    });
    return passed;
  }
};

}  // namespace gt
