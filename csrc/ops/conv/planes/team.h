// Sharing one pass among threads.
#pragma once

#include "ops/conv/pass.h"
#include "ops/workers.h"

namespace gt::conv {

// How many threads so many operations, or moving so many elements, are worth.
inline Index workers_for(double flops, Index elements, int threads) {
  constexpr double kLeastFlops = 1 << 19;
  constexpr double kForAnElement = 32;
  const double work = flops + kForAnElement * static_cast<double>(elements);
  return static_cast<Index>(std::clamp<double>(work / kLeastFlops, 1, threads));
}

inline Index workers_for(const Pass& pass, int threads) {
  const Side& to = pass.to();
  return workers_for(pass.flops(), pass.batch * pass.groups * to.channels * volume_of(to.sizes),
                     threads);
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
  return Workers{workers, most_scratch_bytes(threads) / 2, threads, scratch}.share(
      count, [&](Arena& arena) { return Worker(work, arena); },
      [](Worker& worker, Index task, bool /*is_last*/) { return worker.run(task); });
}

}  // namespace gt::conv
