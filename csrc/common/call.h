// What surrounds a program's call, whatever its operator: its settings, its stream, and why it may
// be left to PyTorch.
#pragma once

#include <cstdint>

#include "common/problem.h"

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
  bool reproducible = false;    // on the CPU: the default is then our plain kernel
  bool precision_high = false;  // on the CPU: coarse kernels are candidates too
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
  paused,          // by `gemm-tuned pause`
  dropped,         // its kernel has given a wrong output in this process
  count
};

// Where work on a GPU goes: the current stream, and torch's allocator for that stream.
struct Queue {
  void* stream;
  void* (*allocate)(void* owner, Index bytes);  // null if there is no memory
  void* owner;
};

}  // namespace gt
