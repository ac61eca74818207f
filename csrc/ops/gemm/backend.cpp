// Our own kernels as a backend. A candidate's name is its plan's.
#include "common/numbers.h"
#include "ops/gemm/description.h"
#include "ops/gemm/multiply.h"
#include "ops/gemm/planner.h"
#include "ops/planned.h"

namespace gt {
namespace {

// Of a d that has no gaps.
bool is_finite(const Gemm& gemm) {
  return with_type(gemm.dtype, [&](auto type) {
    using T = decltype(type);
    using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;
    constexpr Bits kExponent = sizeof(T) > 2                ? 0x7f800000
                               : std::is_same_v<T, Float16> ? 0x7c00
                                                            : 0x7f80;
    const auto* const values = static_cast<const Bits*>(gemm.d.data);
    Bits found = 0;
    for (Index i = 0; i < gemm.m * gemm.n; ++i)
      found |= (values[i] & kExponent) == kExponent ? 1 : 0;
    return found == 0;
  });
}

class Multiplying final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::gemm;
  static constexpr auto plan_named = gt::plan_named;
  static int& team_of(Plan& plan) { return plan.threads; }
  static std::vector<Plan> plans_for(const Problem& problem, const Wish& wish) {
    return gt::plans_for(best_isa(), as<Gemm>(problem), wish.threads, wish.exhaustive);
  }

  explicit Multiplying(const Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool supports(const Problem& problem) const override { return problem.op == kOp; }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    const Gemm& gemm = as<Gemm>(problem);
    multiply(best_isa(), plan_, gemm, threads, scratch);
    // That kernel subtracts one sum from another, and so turns an infinity into a NaN.
    if (gemm.weights == Weights::int4 && !gemm.reproducible && reads_along_k(plan_.method) &&
        !is_finite(gemm))
      throw NotFinite();
  }

 private:
  Plan plan_;
};

}  // namespace

std::unique_ptr<Backend> gemm_backend() { return std::make_unique<PlannedBackend<Multiplying>>(); }

}  // namespace gt
