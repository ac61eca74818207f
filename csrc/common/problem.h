// What the problems of all operators have in common. Only an operator's description
// (common/operator.h) and its kernels look at the rest.
#pragma once

#include <array>

#include "common/types.h"

namespace gt {

enum class Op : std::uint8_t { gemm, attention, conv, count };

// A size for each axis of an operator, in its own order, and zeros after them. Its axes are the
// sizes that a bucket or a rule may range over.
constexpr std::size_t kMostAxes = 6;
using Axes = std::array<Index, kMostAxes>;

struct Problem {
  Op op;
  DType dtype;
  bool reproducible;            // it must be summed in the order of ops/order.h
  bool precision_high = false;  // it may be rounded more coarsely: docs/reference/precision.md
};

// The base of an operator's own problem, which adds its sizes, `axes()` and `flops()`.
template <Op kItsOp>
struct ProblemOf : Problem {
  static constexpr Op kOp = kItsOp;
  ProblemOf(DType dtype = DType::float32, bool reproducible = false)
      : Problem{kOp, dtype, reproducible} {}
};

// For a problem whose `op` is Own::kOp.
template <class Own>
const Own& as(const Problem& problem) {
  return static_cast<const Own&>(problem);
}
template <class Own>
Own& as(Problem& problem) {
  return static_cast<Own&>(problem);
}

}  // namespace gt
