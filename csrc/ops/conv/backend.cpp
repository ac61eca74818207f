// Our own kernels as backends: on slabs, on slabs in 16-bit integers, and on planes. A candidate's
// name is its plan's.
#include "ops/conv/description.h"
#include "ops/conv/pass.h"
#include "ops/conv/planes/by_channel/pieces.h"
#include "ops/conv/planes/convolve.h"
#include "ops/conv/slabs.h"
#include "ops/gemm/int16/multiply.h"
#include "ops/gemm/planner.h"
#include "ops/planned.h"

namespace gt {
namespace {

constexpr std::size_t kPlansForEachCut = 8;
// Packing the weight again for each slab costs about as much as multiplying this many pixels.
constexpr Index kFewPixels = 128;

bool is_multiply(const Problem& problem) {
  return problem.op == Op::conv && as<Conv>(problem).is_multiply();
}

// Where the call is one multiply, planes still come first if Winograd's algorithm is likely to
// gain, or if the kernel overlaps itself much and the input's rows are contiguous.
bool are_planes_likelier(const Conv& call) {
  if (!call.is_multiply() || are_pieces_likely(with_long_rows(conv::pass_of(call)))) return true;
  const Index overlap = volume_of(call.kernel()) / (call.down.stride * call.across.stride);
  return overlap > 1 && (!call.input_last || conv::pass_of(call).is_3x3());
}

bool is_int16_likely(const Conv& call) {
  constexpr double kLikelyToWin = 1.1;
  return call.is_multiply() && !conv::pass_of(call).is_3x3() &&
         int16::expected_gain(best_isa(), call.as_multiply()) > kLikelyToWin;
}

// So that the best guess of each backend comes early.
Rank rank_among(std::size_t place, bool is_likeliest) {
  return rank_of(place > 0 ? place + 2 : is_likeliest ? 0 : 1);
}

class Convolving final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::conv;
  static constexpr auto plan_named = conv::plan_named;
  static int& team_of(conv::Plan& plan) { return plan.multiply.threads; }

  static std::vector<conv::Plan> plans_for(const Problem& problem, const Wish& wish) {
    const Conv& call = as<Conv>(problem);
    std::vector<conv::Plan> plans;
    if (!call.is_multiply()) return plans;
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

  static Rank rank_at(std::size_t place, const Problem& problem) {
    const Conv& call = as<Conv>(problem);
    const bool has_planes = call.dtype != DType::float64 && !call.reproducible;
    if (is_int16_likely(call) || (has_planes && are_planes_likelier(call)))
      return rank_among(place, false);
    return rank_of(place);
  }

  explicit Convolving(const conv::Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool supports(const Problem& problem) const override {
    return is_multiply(problem);
  }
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

class ConvolvingInt16 final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::conv;
  static constexpr auto plan_named = conv::int16_plan_named;
  static int& team_of(conv::Int16Plan& plan) { return plan.multiply.threads; }

  static std::vector<conv::Int16Plan> plans_for(const Problem& problem, const Wish& /*wish*/) {
    constexpr double kWorthRacing = 0.9;
    const Conv& call = as<Conv>(problem);
    std::vector<conv::Int16Plan> plans;
    if (!call.is_multiply() || int16::expected_gain(best_isa(), call.as_multiply()) < kWorthRacing)
      return plans;
    if (const auto gemm = conv::as_pointwise(call)) {
      for (const int16::Plan& plan : int16::plans_for(conv::by_rows(*gemm)))
        plans.push_back({conv::Int16Plan{}.pixels, plan});
      return plans;
    }
    const bool crossed = int16::crosses_first();
    return {{384, {crossed}}, {384, {!crossed}}, {768, {crossed}}, {192, {crossed}}};
  }

  static Rank rank_at(std::size_t place, const Problem& problem) {
    return rank_among(place, is_int16_likely(as<Conv>(problem)));
  }

  explicit ConvolvingInt16(const conv::Int16Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool is_coarse() const override { return true; }
  [[nodiscard]] bool supports(const Problem& problem) const override {
    return is_multiply(problem) && int16::can_multiply(best_isa(), as<Conv>(problem).as_multiply());
  }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    conv::convolve(best_isa(), plan_, as<Conv>(problem), threads, scratch);
  }

 private:
  conv::Int16Plan plan_;
};

class ConvolvingOnPlanes final : public PlannedKernel {
 public:
  static constexpr Op kOp = Op::conv;
  static constexpr auto plan_named = conv::planes_plan_named;
  static int& team_of(conv::PlanesPlan& plan) { return plan.threads; }

  static std::vector<conv::PlanesPlan> plans_for(const Problem& problem, const Wish& /*wish*/) {
    if (!ConvolvingOnPlanes({}).supports(problem)) return {};
    return conv::planes_plans_for(best_isa(), as<Conv>(problem));
  }

  static Rank rank_at(std::size_t place, const Problem& problem) {
    const Conv& call = as<Conv>(problem);
    return are_planes_likelier(call) && !is_int16_likely(call) ? rank_of(place)
                                                               : rank_among(place, false);
  }

  explicit ConvolvingOnPlanes(const conv::PlanesPlan& plan) : plan_(plan) {}
  [[nodiscard]] bool is_coarse() const override { return conv::tile_of(plan_.algorithm) == 4; }
  // The reproducible order of a call that is one multiply is the multiply's.
  [[nodiscard]] bool supports(const Problem& problem) const override {
    return problem.op == kOp && problem.dtype != DType::float64 &&
           !(problem.reproducible && is_multiply(problem)) &&
           (problem.precision_high || !is_coarse());
  }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    conv::convolve(best_isa(), plan_, as<Conv>(problem), threads, scratch);
  }

 private:
  conv::PlanesPlan plan_;
};

}  // namespace

BackendList conv_backends() {
  BackendList all;
  all.push_back(std::make_unique<PlannedBackend<Convolving>>());
  all.push_back(std::make_unique<PlannedBackend<ConvolvingInt16>>());
  all.push_back(std::make_unique<PlannedBackend<ConvolvingOnPlanes>>());
  return all;
}

}  // namespace gt
