// What one build of the kernels offers. isa.cpp is compiled once for each instruction set, and
// nothing in it starts a thread or allocates.
#pragma once

#include <vector>

#include "gemm.h"
#include "kernels/plan.h"

namespace gt {

struct Isa {
  const char* name;
  int vector_bytes;
  int registers;

  // Working memory for `multiply` on this problem or any part of it.
  Index (*scratch_bytes)(const Plan& plan, const Gemm& gemm);
  // With `raw`, d holds the accumulator type and receives the bare sums.
  void (*multiply)(const Plan& plan, const Gemm& gemm, bool raw, void* scratch);
  // Copies one matrix into rows of the accumulator type, `stride` apart.
  void (*widen)(DType dtype, const View& from, Index rows, Index cols, void* to, Index stride);
  // Writes alpha * sums + beta * c to d, for the first matrix of `gemm`.
  void (*finish)(const Gemm& gemm, const void* sums, Index stride);
};

// The builds that this processor can run, fastest first.
const std::vector<const Isa*>& usable_isas();

inline const Isa& best_isa() { return *usable_isas().front(); }

}  // namespace gt
