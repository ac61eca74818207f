// Our own kernels as a backend. A candidate's name is its plan's.
#include "ops/conv/convolve.h"
#include "ops/conv/description.h"
#include "ops/gemm/planner.h"
#include "ops/planned.h"

namespace gt {
namespace {

constexpr std::size_t kPlansForEachCut = 8;
// Packing the weight again for each slab costs about as much as multiplying this many pixels.
constexpr Index kFewPixels = 128;

class Convolving final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::conv;
  static constexpr auto plan_named = conv::plan_named;
  static int& team_of(conv::Plan& plan) { return plan.multiply.threads; }

  static std::vector<conv::Plan> plans_for(const Problem& problem, const Wish& wish) {
    const Conv& call = as<Conv>(problem);
    std::vector<conv::Plan> plans;
    if (const auto gemm = conv::as_pointwise(call)) {
      for (const Plan& plan : gt::plans_for(best_isa(), *gemm, wish.threads, wish.exhaustive)) {
        plans.push_back({conv::Plan{}.pixels, plan});
      }
      return plans;
    }
    // The ways to cut the output take turns, each with the best plans for its slab.
    std::vector<std::vector<conv::Plan>> by_cut;
    for (const auto& [pixels, split] : cuts_for(call)) {
      conv::Plan cut{pixels, {}};
      cut.multiply.split = split;
      by_cut.emplace_back();
      for (Plan plan : gt::plans_for(best_isa(), first_slab(cut, call, wish.threads), 1, false)) {
        plan.split = split;
        plan.shares = plan.swap || plan.method == Method::packed;
        by_cut.back().push_back({pixels, plan});
      }
    }
    for (std::size_t place = 0; place < kPlansForEachCut; ++place) {
      for (const auto& each : by_cut) {
        if (place < each.size()) plans.push_back(each[place]);
      }
    }
    return plans;
  }

  explicit Convolving(const conv::Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool supports(const Problem& problem) const override { return problem.op == kOp; }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    conv::convolve(best_isa(), plan_, as<Conv>(problem), threads, scratch);
  }

 private:
  // A slab that stays in half of the level 2 cache, and one four times as large.
  static std::vector<std::pair<int, Split>> cuts_for(const Conv& call) {
    const Index fitting = topology().level2 / 2 / (call.depth() * size_of(call.dtype));
    int pixels = kFewPixels;
    while (pixels < 1024 && Index{2} * pixels <= fitting) pixels *= 2;
    if (call.batch * call.pixels() > std::max(2 * kFewPixels, call.out_channels))
      return {{pixels, Split::m}, {4 * pixels, Split::m}};
    return {{4 * pixels, Split::n}, {pixels, Split::m}};
  }

  conv::Plan plan_;
};

}  // namespace

std::unique_ptr<Backend> conv_backend() { return std::make_unique<PlannedBackend<Convolving>>(); }

}  // namespace gt
