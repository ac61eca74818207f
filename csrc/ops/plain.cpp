#include "ops/plain.h"

#include "ops/attention/attend.h"
#include "ops/conv/convolve.h"
#include "ops/gemm/multiply.h"

namespace gt {
namespace {

constexpr Index kFewRows = 8;

Plan plan_for(const Gemm& given) {
  const bool swap = !given.is_quantized() && given.n <= kFewRows && given.m > given.n;
  const Gemm gemm = simplified(swap ? given.swapped() : given);
  Plan plan{Method::packed, kCommonWidth, 128, 1024, 512, 48, 1, Split::batch, 0, swap};
  if (gemm.m > kFewRows) return plan;
  if (gemm.b.row == 1)
    return {Method::dot, kCommonWidth, 64, 1024, 1024, 32, 1, Split::batch, 0, swap};
  return {Method::stream, kCommonWidth, 64, 4096, 32, 1024, 1, Split::batch, 0, swap};
}

}  // namespace

bool run_plainly(const Isa& isa, const Problem& problem, int threads, Scratch& scratch) {
  if (problem.op == Op::attention) {
    return attention::forward(isa, {true, kCommonWidth, 384}, as_attention(problem), threads,
                              scratch);
  }
  if (problem.op == Op::gemm) {
    multiply(isa, plan_for(as_gemm(problem)), as_gemm(problem), threads, scratch);
    return true;
  }
  const Conv& call = as_conv(problem);
  const bool swap = call.out.channel != 1;  // so that the output's rows are contiguous
  const Plan plan{Method::packed, kCommonWidth, 128, 1024, 512, 48, 1, Split::batch, 0, swap};
  conv::convolve(isa, {conv::Plan{}.pixels, plan}, call, threads, scratch);
  return true;
}

}  // namespace gt
