// Sharing one pass among threads.
#pragma once

#include <atomic>

#include "common/parallel.h"
#include "common/scratch.h"

namespace gt::conv {

// How many threads so many operations, or moving so many elements, are worth.
inline Index workers_for(double flops, Index elements, int threads) {
  constexpr double kLeastFlops = 1 << 19;
  constexpr double kForAnElement = 32;
  const double work = flops + kForAnElement * static_cast<double>(elements);
  return static_cast<Index>(std::clamp<double>(work / kLeastFlops, 1, threads));
}

// Whether so many tasks keep the workers about equally busy.
inline bool is_balanced(Index tasks, Index workers) {
  return tasks % workers == 0 || tasks >= 6 * workers;
}

// Runs tasks 0 to count - 1, and says whether all returned true. Each thread has a
// `Worker(work, arena)` with `run(task)`. There are fewer of them if they would take over half of
// the cap on working memory.
template <class Worker, class Work>
bool run_tasks(const Work& work, Index count, Index workers, int threads, Scratch& scratch) {
  Arena measure;
  [[maybe_unused]] const Worker measured(work, measure);
  const Index bytes = measure.bytes();
  const Index fitting = most_scratch_bytes(threads) / 2 / (bytes + Tasks::bytes_for(1));
  workers = std::max<Index>(std::min({workers, count, fitting}), 1);
  auto* const memory =
      static_cast<char*>(scratch.take(Tasks::bytes_for(workers) + workers * bytes));
  const Tasks tasks(memory, count, workers);
  std::atomic<bool> passed{true};
  parallel(workers, threads, [&](Index own) {
    Arena arena(memory + Tasks::bytes_for(workers) + own * bytes);
    Worker worker(work, arena);
    tasks.work_as(own, [&](Index task, bool /*is_last*/) {
      if (!worker.run(task)) passed = false;
      return true;
    });
  });
  return passed;
}

}  // namespace gt::conv
