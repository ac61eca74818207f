// Sharing a weight's gradient among threads. A task has a block of it, and sums that over a range
// of boxes. Where there are too few blocks for the threads, the boxes are cut into parts, whose
// sums are then added in their order.
//
// `Work` has `boxes`, `parts`, `partials`, `blocks()`, `block_floats()` and `write(block, sums)`.
#pragma once

#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/team.h"

namespace gt::conv {

// Takes one axis's range out of a block's index.
inline void next_range(Index& index, Index all, Index most, Index& first, Index& count) {
  first = index % ceil_div(all, most) * most;
  count = std::min(most, all - first);
  index /= ceil_div(all, most);
}

template <class Work>
void cut_into_parts(Work& work, Index workers) {
  constexpr Index kMostFloats = 8 << 20;  // of all parts together
  const Index most =
      std::min(work.boxes.count(), kMostFloats / work.blocks() / work.block_floats());
  while (!is_balanced(work.blocks() * work.parts, workers) && work.parts < most) ++work.parts;
}

template <class Work>
class Joiner {
 public:
  Joiner(const Work& work, Arena& /*arena*/) : work_(work) {}

  [[nodiscard]] bool run(Index block) const {
    const Index floats = work_.block_floats();
    float* const sums = work_.partials + block * floats;
    for (Index part = 1; part < work_.parts; ++part) {
      const float* const more = sums + part * work_.blocks() * floats;
      for (Index at = 0; at < floats; ++at) sums[at] += more[at];
    }
    return work_.write(block, sums);
  }

 private:
  const Work& work_;
};

template <class Summer, class Work>
bool sum_in_parts(Work& work, Index workers, const Team& team) {
  const Index tasks = work.blocks() * work.parts;
  if (work.parts > 1) {
    work.partials = static_cast<float*>(team.scratch.take(
        round_up(tasks * work.block_floats() * Index{sizeof(float)}, kCacheLine)));
  }
  return run_tasks<Summer>(work, tasks, workers, team.threads, team.scratch) &&
         (work.parts == 1 ||
          run_tasks<Joiner<Work>>(work, work.blocks(), workers, team.threads, team.scratch));
}

}  // namespace gt::conv
