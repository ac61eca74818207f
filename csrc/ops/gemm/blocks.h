// One thread's share of a multiply: the loops that cut it into blocks which fit the caches.
//
//   for mc rows, for nc columns, for kc of the depth:  pack that block of a, or read it in place
//     for nb columns:                                  pack that block of b, or read it in place
//       for each tile of rows:                         the micro-kernel
//
// Only blocks are ever converted or packed, and none is kept after the call.
#pragma once

#include "ops/gemm/plan.h"
#include "ops/gemm/problem.h"
#include "ops/gemm/sharing.h"

namespace gt {

// `packed` takes any layout of b. The others read it in place, so each takes only some.
bool can_read(const MicroKernel& kernel, const Gemm& gemm);

// Rows of a are used in place unless they need converting or filling up, or will be read many
// times.
bool reads_a_in_place(const MicroKernel& kernel, const Gemm& gemm, Index rows);

// The working memory for `multiply_blocks` on this problem or any part of it.
Index scratch_bytes(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm);

// The kernel must be able to read the problem. With `partial`, d has the accumulator type.
void multiply_blocks(const MicroKernel& kernel, const Plan& plan, const Gemm& gemm, bool partial,
                     void* scratch, const Shared& shared = {});

// What sharing a or b takes, for this part or any smaller one of the same depth. It has no blocks
// if the kernel does not pack that operand, or cannot share it.
SharedBlocks::Size size_to_share_a(const MicroKernel& kernel, const Plan& plan, const Gemm& part);
SharedBlocks::Size size_to_share_b(const MicroKernel& kernel, const Plan& plan, const Gemm& part);

// Of the first matrix.
inline Target target_of(const Gemm& gemm) {
  const Block c = gemm.reads_c() ? Block{gemm.c.data, gemm.c.row, gemm.c.col} : Block{};
  return {{gemm.d.data, gemm.d.row, gemm.d.col}, c, gemm.alpha, gemm.beta, gemm.rounds_product()};
}

}  // namespace gt
