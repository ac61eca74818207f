// What the hook calls in the native module. The hook is compiled later, against the user's torch,
// so the two meet only through this table of functions.
#pragma once

#include <cstdint>

#include "problem.h"

namespace gt {

// The settings of a program that change what stock PyTorch runs.
struct Mode {
  int threads = 1;
  int precision = 0;  // of float32 products: 0 exact, 1 tf32, 2 bfloat16
  bool onednn = true;
  int gpu = -1;       // the device's ordinal. Only what follows matters there.
  int reduction = 0;  // of 16-bit partial sums: 0 any, 1 in float32 only, 2 none
  bool fast_accumulation = false;
  bool prefers_lt = false;
  bool reproducible = false;  // on the CPU: the default is then our plain kernel
};

// Why a call went to the kernel that was there before.
enum class Bypass : std::uint8_t {
  untuned,       // no result yet
  default_wins,  // tuned, and nothing beat PyTorch
  dtype,         // not one of our types, or mixed types
  shape,         // empty, or sizes that PyTorch will refuse or resize
  layout,        // strides that are neither by rows nor by columns, or a special kind of tensor
  overlap,       // the output shares memory with an input
  scalars,       // alpha is 0, a scalar is complex or not finite, or attention has dropout
  too_many_shapes,
  no_memory,
  refused,     // the winner does not suit this size, or its launch was refused
  not_warm,    // the first launch would fall into a graph's capture, or the thread has no context
  setting,     // the program has set something that we do not tune for
  on_trial,    // candidates are being compared with the default, and this was its turn
  overridden,  // another library had replaced the operator, maybe for its results
  not_finite,  // attention, or a multiply by int4 weights, met an infinity or a NaN
  no_fixed_order,  // the reproducible mode has none for this operator, or for a GPU
  count
};

struct Slot;
struct Rule;
namespace cuda {
class Winner;
struct Timing;
}  // namespace cuda

struct Route {
  Slot* slot = nullptr;        // null if the call is not counted as a shape
  const Rule* rule = nullptr;  // null if the shape is untuned
  bool tuned = false;          // `run` or `launch` takes the call
  bool may_be_tried = false;   // a trial may change the shape's kernel, now or later
  bool on_trial = false;       // `begin_turn` says what runs
  bool is_timed = false;       // `end_turn` must follow the call
  // On the CPU.
  bool is_stuck = false;      // its only rule waits for a trial that may not run
  bool may_give_way = false;  // its bits may change, so the default may run in its place
  int contestant = 0;
  double started = 0;
  // On a GPU.
  const cuda::Winner* winner = nullptr;
  cuda::Timing* timing = nullptr;
};

// Where work on a GPU goes: the current stream, and torch's allocator for that stream.
struct Queue {
  void* stream;
  void* (*allocate)(void* owner, Index bytes);  // null if there is no memory
  void* owner;
};

struct Api {
  // `call` needs no addresses yet.
  Route (*find)(const Problem& call, Mode mode, bool deterministic);
  // False if the caller must run the default. No tensor that the program gave was written then. An
  // empty route runs the plain kernel.
  bool (*run)(const Route& route, const Problem& call, int threads);
  // The same on a GPU.
  bool (*launch)(const Route& route, const Problem& call, const Queue& queue);
  // The CPU has no `stream`.
  void (*begin_turn)(Route& route, const Problem& call, void* stream);
  // `as_told` is false if the call did not run as `begin_turn` said.
  void (*end_turn)(const Route& route, const Problem& call, void* stream, bool as_told);
  // From here on, no trial changes this shape's kernel.
  void (*hold)(Route& route, const Problem& call);
  // Counts a call that goes to the default. Reading the clock costs more than all the rest, so only
  // some are timed: this returns how many calls this one's time stands for. On a GPU, none is.
  int (*count_default)(const Route& route, const Problem& call);
  void (*time_default)(const Route& route, std::int64_t nanoseconds);
  void (*bypassed)(Bypass reason);
  // Counts a call of this operator that was just bypassed, and that PyTorch then computed. It is
  // set only in the reproducible mode.
  void (*uncovered)(const char* name);

  [[nodiscard]] bool is_reproducible() const { return uncovered != nullptr; }
};

}  // namespace gt
