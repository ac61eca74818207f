// What the hook calls in the native module. The hook is compiled later, against the user's torch,
// so the two meet only through this table of functions.
#pragma once

#include <cstdint>

#include "gemm.h"

namespace gt {

// The settings of a program that change what stock PyTorch runs.
struct Mode {
  int threads = 1;
  int precision = 0;  // of float32 products: 0 exact, 1 tf32, 2 bfloat16
  bool onednn = true;
};

// Why a call went to the kernel that was there before.
enum class Bypass : std::uint8_t {
  untuned,       // no result yet
  default_wins,  // tuned, and nothing beat PyTorch
  dtype,         // not one of our four types, or mixed types
  shape,         // empty, or sizes that PyTorch will refuse or resize
  layout,        // strides that are neither by rows nor by columns, or a special kind of tensor
  overlap,       // the output shares memory with an input
  scalars,       // alpha is 0, or a scalar is complex or not finite
  too_many_shapes,
  no_memory,
  count
};

struct Slot;
struct Rule;

struct Route {
  Slot* slot = nullptr;        // null if the call is not counted as a shape
  const Rule* rule = nullptr;  // null if the shape is untuned
  bool tuned = false;
};

struct Api {
  // `gemm` needs no addresses yet.
  Route (*find)(const Gemm& gemm, Mode mode, bool deterministic);
  // False if nothing was written, and the caller must run the default.
  bool (*run)(const Route& route, const Gemm& gemm, int threads);
  // Counts a call that goes to the default. Reading the clock costs more than all the rest, so only
  // some are timed: this returns how many calls this one's time stands for.
  int (*count_default)(const Route& route, const Gemm& gemm);
  void (*time_default)(const Route& route, std::int64_t nanoseconds);
  void (*bypassed)(Bypass reason);
};

}  // namespace gt
