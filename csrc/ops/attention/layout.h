// How an attention call is cut into blocks, and shared among threads.
//
// The heads of a group read the same keys, so their queries are put into one list of rows:
// query 0 of each head, then query 1 of each, and so on. One group has one such list.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/attention/attend.h"
#include "ops/workers.h"

namespace gt::attention {

// Of the cap on working memory, this much is for what the parts find, and the rest for the threads.
constexpr Index kMostPartialBytes = Index{64} << 20;

struct Layout {
  Layout(const Isa& isa, const Plan& given, const Attention& call, int threads);

  const Attention& call;
  const Steps& steps;
  const int16::Kernel* in_int16;  // null unless it is used
  Plan plan;
  const PairSteps* pairs;  // null unless they are used
  Index lanes;
  Index padded;  // the head size, in whole vectors
  Index groups;
  Index rows;  // in a group
  Index keys;  // that any query may see
  Index block_rows, row_blocks, block_keys;
  Index workers;
  // With few groups, a row block's keys (backward: a group's row blocks) are split into parts,
  // whose results are then added up.
  Index parts = 1;

  [[nodiscard]] const TypedSteps& on(DType dtype) const {
    return steps.typed[static_cast<int>(dtype)];
  }
};

// Room for what the parts find, which all threads share.
float* take_partials(Scratch& scratch, Index count);

// Joins parts: `to` is the sum of one row from each, times its weight. The rows lie `apart`, and
// are as long as the stride of `to`.
void add_parts(const Layout& layout, const float* weights, const float* first, Index apart,
               Floats to);

// How many threads so many cycles of work are worth.
Index workers_for(double cycles, int threads);

// Runs tasks 0 to count - 1, and says whether all returned true. Each thread has a
// `Worker(layout, arena, shared)` with `run(task, likely_next)`.
template <class Worker, class Shared>
bool run_tasks(const Layout& layout, const Shared& shared, Index count, Index workers, int threads,
               Scratch& scratch) {
  // Going backward, a thread's memory grows with the keys, so a very long call gets fewer threads.
  const Index room = most_scratch_bytes(threads) - kMostPartialBytes;
  return Workers{workers, room, threads, scratch}.share(
      count, [&](Arena& arena) { return Worker(layout, arena, shared); },
      [](Worker& worker, Index task, bool is_last) {
        return worker.run(task, is_last ? std::nullopt : std::optional(task + 1));
      });
}

}  // namespace gt::attention
