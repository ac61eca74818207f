// What the hook calls in the native module. The hook is compiled later, against the user's torch,
// so the two meet only through this table of functions.
#pragma once

#include <atomic>
#include <cstdint>

#include "common/call.h"

namespace gt {

struct Slot;
struct Rule;

struct Route {
  Slot* slot = nullptr;        // null if the call is not counted as a shape
  const Rule* rule = nullptr;  // null if the shape is untuned
  bool tuned = false;          // `run` or `launch` takes the call
  bool may_be_tried = false;   // a trial may change the shape's kernel, now or later
  bool on_trial = false;       // `begin_turn` says what runs
  bool is_timed = false;       // `end_turn` must follow the call
  bool is_stuck = false;       // its only rule waits for a trial that may not run
  bool may_give_way = false;   // its bits may change, so the default may run in its place
  int contestant = 0;
};

struct Api {
  // `call` needs no addresses yet.
  Route (*find)(const Problem& call, Mode mode, bool deterministic);
  // False if the caller must run the default. The inputs are as they were then. An empty route runs
  // the plain kernel. In the reproducible mode, a wrong output is a std::runtime_error.
  bool (*run)(const Route& route, const Problem& call, int threads);
  // The same on a GPU.
  bool (*launch)(const Route& route, const Problem& call, const Queue& queue);
  // The CPU has no `stream`.
  void (*begin_turn)(Route& route, const Problem& call, void* stream);
  // `as_told` is false if the call did not run as `begin_turn` said.
  void (*end_turn)(const Route& route, void* stream, bool as_told);
  // From here on, no trial changes this shape's kernel.
  void (*hold)(Route& route, const Problem& call);
  // Counts a call that goes to the default. Reading the clock costs more than all the rest, so only
  // some are timed: this returns how many calls this one's time stands for. On a GPU, none is.
  int (*count_default)(const Route& route, const Problem& call);
  void (*time_default)(const Route& route, std::int64_t nanoseconds);
  void (*bypassed)(Bypass reason);
  // Of what `run` or `launch` would run.
  const char* (*kernel_name)(const Route& route);
  // For this thread's calls. It is worth asking only once the flag is set.
  bool (*is_paused)();
  const std::atomic<bool>* was_ever_paused;
  // Counts a call of this operator that was just bypassed, and that PyTorch then computed. It is
  // set only in the reproducible mode.
  void (*uncovered)(const char* name);
  bool precision_high;

  [[nodiscard]] bool is_reproducible() const { return uncovered != nullptr; }
};

}  // namespace gt
