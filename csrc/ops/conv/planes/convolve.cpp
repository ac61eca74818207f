#include "ops/conv/planes/convolve.h"

#include "common/backend.h"
#include "ops/conv/planes/algorithms.h"

namespace gt::conv {
namespace {

bool run_pass(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  if (plan.algorithm >= Algorithm::winograd2 && pass.is_3x3() && !pass.reproducible)
    return convolve_by_winograd(team, plan, pass);
  if (plan.algorithm == Algorithm::depthwise && is_depthwise_by_lanes(pass, team.steps.lanes))
    return convolve_depthwise(team, plan, pass);
  return convolve_directly(team, plan, pass);
}

}  // namespace

void convolve(const Isa& isa, const PlanesPlan& plan, const Conv& call, int threads,
              Scratch& scratch) {
  const Team team{isa.conv_steps(), plan.threads > 0 ? std::min(plan.threads, threads) : threads,
                  threads, scratch};
  const Pass pass = pass_of(call);
  bool is_finite = true;
  if (!call.backward || call.wants_input) is_finite = run_pass(team, plan, with_long_rows(pass));
  if (call.backward && call.wants_weight && is_finite) {
    scratch.release();
    is_finite = find_weights_gradient(team, with_long_rows(weights_pass_of(call)));
  }
  if (!is_finite && !call.reproducible) throw NotFinite();
  if (!call.backward || !call.has_bias) return;
  scratch.release();
  sum_pixels(team, pass, pass.from(), call.bias);
}

std::vector<PlanesPlan> planes_plans_for(const Isa& isa, const Conv& call) {
  constexpr Index kFewChannels = 16;
  const Pass pass = with_long_rows(pass_of(call));
  if (call.backward && !call.wants_input) return {{}};
  const Index lanes = isa.conv_steps().lanes;
  const Index channels = std::min(pass.fine.channels, pass.coarse.channels);
  std::vector<PlanesPlan> plans{
      {Algorithm::direct, 448, 128}, {Algorithm::direct, 224, 256}, {Algorithm::direct, 1024, 64}};
  if (pass.to().channels < kFewChannels)
    plans = {
        {Algorithm::direct, 2048, 16}, {Algorithm::direct, 768, 16}, {Algorithm::direct, 6000, 16}};
  if (is_depthwise_by_lanes(pass, lanes)) {
    plans.insert(plans.begin(), {{Algorithm::depthwise, 512, 32},
                                 {Algorithm::depthwise, 1536, 32},
                                 {Algorithm::depthwise, 192, 32}});
  }
  if (!pass.is_3x3() || call.reproducible || channels < kFewChannels / 2) return plans;

  // Transforming the weight pays only for enough tiles, and a small image wastes lanes.
  const Triple& sizes = pass.to().sizes;
  const auto add = [&](Algorithm algorithm, Index tile) {
    const Index in_a_sheet = ceil_div(sizes[1], tile) * ceil_div(sizes[2], tile);
    const bool is_likely = channels >= kFewChannels && in_a_sheet >= lanes &&
                           pass.batch * sizes[0] * in_a_sheet >= 4 * lanes;
    plans.insert(plans.begin() + (is_likely ? 0 : 1), {algorithm, 96, 128});
    plans.insert(plans.begin() + 2, {{algorithm, 192, 64}, {algorithm, 56, 256}});
  };
  add(Algorithm::winograd2, 2);
  if (call.precision_high) add(Algorithm::winograd4, 4);
  return plans;
}

}  // namespace gt::conv
