// A whole multiply with the built-in kernels: simplify it, share it among threads, run the parts.
// The same plan, thread count and operands always give the same bits. For a reproducible problem,
// the same operands alone do.
#pragma once

#include "common/scratch.h"
#include "ops/gemm/plan.h"
#include "ops/gemm/problem.h"
#include "ops/gemm/sharing.h"
#include "simd/isa.h"

namespace gt {

// The one that the plan names for the problem's types, which are no float8. Null if there is none.
const MicroKernel* exact_kernel(const Isa& isa, const Gemm& gemm, const Plan& plan);
// That one, or else the nearest, which keeps the order if the problem asks for that. Only floats
// that are not quantized have every method and width.
const MicroKernel& nearest_kernel(const Isa& isa, const Gemm& gemm, Plan plan);

// Writes alpha * sums + beta * c to d, for the first matrix of `gemm`.
void finish(const Isa& isa, const Gemm& gemm, const void* sums, Index stride);

// How many parts each dimension is cut into.
struct Grid {
  Index batch = 1;
  Index m = 1;
  Index n = 1;
  Index k = 1;
  Index workers = 1;  // the threads that take those parts

  [[nodiscard]] Index parts() const { return batch * m * n * k; }
};

// A multiply as it is cut into parts.
class Parts {
 public:
  struct Place {
    Index batch, m, n, k;
  };

  // `gemm` has been swapped, if the plan says so, and simplified.
  Parts(const MicroKernel& planned, const Plan& plan, const Gemm& gemm, int threads);

  [[nodiscard]] const Grid& grid() const { return grid_; }
  [[nodiscard]] Place place_of(Index task) const;
  // With `partials`, its output is its place in them.
  [[nodiscard]] Gemm at(const Place& place, const View& partials = {}) const;
  // With the most rows and columns that any part has, and no addresses of its own.
  [[nodiscard]] Gemm largest() const;
  [[nodiscard]] Sharing sharing_of_a(const MicroKernel& kernel) const;
  [[nodiscard]] Sharing sharing_of_b(const MicroKernel& kernel) const;

 private:
  const MicroKernel& planned_;
  const Plan& plan_;
  const Gemm& gemm_;
  Grid grid_;
};

// The plan's micro-kernel, or the one for packed blocks if it cannot read this problem's b.
const MicroKernel& fitting(const Isa& isa, const MicroKernel& planned, Plan plan, const Gemm& gemm);

// One thread's part, and the scratch that it needs. These are `multiply_blocks` and
// `scratch_bytes`, but a kernel that cannot keep the reproducible order with the part's values
// gives way.
void multiply_part(const Isa& isa, const MicroKernel& kernel, const Plan& plan, const Gemm& part,
                   bool partial, void* scratch, const Shared& shared = {});
Index part_scratch_bytes(const Isa& isa, const MicroKernel& kernel, const Plan& plan,
                         const Gemm& part);

// Gives dimensions of size 1 the most useful stride, and turns a batch that shares one b into a
// single taller multiply where the other operands' strides allow it.
Gemm simplified(Gemm gemm);

Grid grid_for(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, int threads);

// A quantized problem must have a depth.
void multiply(const Isa& isa, const Plan& plan, const Gemm& gemm, int threads, Scratch& scratch);

}  // namespace gt
