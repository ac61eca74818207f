#include "tuner/pace.h"

#include <algorithm>
#include <vector>

#include "ops/gemm/multiply.h"
#include "ops/gemm/planner.h"
#include "tuner/process.h"

namespace gt {

double measure_pace(DType dtype) {
  constexpr Index kRows = 96;
  constexpr Index kSide = 192;
  constexpr std::size_t kPlans = 4;
  constexpr int kCalls = 4;
  std::vector<double> a(kRows * kSide);
  std::vector<double> b(kSide * kSide);
  std::vector<double> d(kRows * kSide);
  Gemm gemm{{dtype}, 1, kRows, kSide, kSide};
  gemm.a = {a.data(), 0, kSide, 1};
  gemm.b = {b.data(), 0, 1, kSide};
  gemm.d = {d.data(), 0, kSide, 1};
  std::vector<Plan> plans = plans_for(best_isa(), gemm, 1, false);
  plans.resize(std::min(plans.size(), kPlans));
  // Some processors multiply bfloat16 more slowly in pairs.
  plans.emplace_back(plans.front()).pairs = false;
  double fastest = 1;
  for (const Plan& plan : plans) {
    for (int call = 0; call < kCalls; ++call) {
      SharedScratch scratch(1, OverCap::free_afterwards);
      const double start = thread_seconds();
      multiply(best_isa(), plan, gemm, 1, scratch);
      fastest = std::min(fastest, thread_seconds() - start);
    }
  }
  return gemm.flops() / std::max(fastest, 1e-7);
}

}  // namespace gt
