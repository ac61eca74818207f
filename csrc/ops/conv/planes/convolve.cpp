#include "ops/conv/planes/convolve.h"

#include "common/backend.h"
#include "ops/conv/planes/algorithms.h"
#include "ops/conv/planes/by_channel/pieces.h"

namespace gt::conv {
namespace {

constexpr Index kFewChannels = 16;

bool may_use_winograd(const PlanesPlan& plan, const Pass& pass) {
  return plan.algorithm >= Algorithm::winograd2 && pass.is_3x3() && !pass.reproducible;
}

bool sum_weights_gradient(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  const bool by_channel = may_use_winograd(plan, pass) && pass.is_flat_3x3();
  return (by_channel ? find_weights_gradient_by_channel : find_weights_gradient)(team, pass);
}

bool run_pass(const Team& team, const PlanesPlan& plan, const Pass& pass) {
  if (may_use_winograd(plan, pass)) {
    const bool by_channel = plan.algorithm >= Algorithm::winogradc2 && pass.is_flat_3x3();
    return (by_channel ? convolve_by_channel : convolve_by_winograd)(team, plan, pass);
  }
  if (plan.algorithm == Algorithm::winogradp && saving_of_pieces(pass) > 0)
    return convolve_in_pieces(team, plan, pass);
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
    is_finite = sum_weights_gradient(team, plan, with_long_rows(weights_pass_of(call)));
  }
  if (!is_finite) throw NotFinite();
  if (!call.backward || !call.has_bias) return;
  scratch.release();
  sum_pixels(team, pass, pass.from(), call.bias);
}

std::vector<PlanesPlan> planes_plans_for(const Isa& isa, const Conv& call) {
  const Pass pass = with_long_rows(pass_of(call));
  const Index lanes = isa.conv_steps().lanes;
  const Index channels = std::min(pass.fine.channels, pass.coarse.channels);
  if (call.backward && !call.wants_input) {
    if (!call.wants_weight || !pass.is_flat_3x3() || channels < kLeastWinogradChannels) return {{}};
    return {{Algorithm::winogradc2, 64, 96}, {}};
  }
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
  if (saving_of_pieces(pass) > 0) {
    plans.insert(plans.begin() + (are_pieces_likely(pass) ? 0 : 1),
                 {Algorithm::winogradp, 128, 256});
    plans.insert(plans.begin() + 2,
                 {{Algorithm::winogradp, 64, 256}, {Algorithm::winogradp, 256, 96}});
  }
  if (!pass.is_3x3() || call.reproducible || channels < kLeastWinogradChannels) return plans;

  const Triple& sizes = pass.to().sizes;
  const auto add = [&](Algorithm by_rows, Algorithm by_channel) {
    // Transforming the weight pays only for enough tiles.
    const Index tile = tile_of(by_rows);
    const Index in_a_sheet = ceil_div(sizes[1], tile) * ceil_div(sizes[2], tile);
    const Index tiles = pass.batch * sizes[0] * in_a_sheet;
    const auto add_all = [&](bool is_likely, PlanesPlan first,
                             std::initializer_list<PlanesPlan> rest) {
      plans.insert(plans.begin() + (is_likely && channels >= kFewChannels ? 0 : 1), first);
      plans.insert(plans.begin() + 2, rest);
    };
    add_all(in_a_sheet >= lanes && tiles >= 4 * lanes, {by_rows, 96, 128},
            {{by_rows, 192, 64}, {by_rows, 56, 256}});
    if (!pass.is_flat_3x3()) return;
    const int units = tile == 2 ? 64 : 32;
    add_all(tiles >= 12, {by_channel, units, 256},
            {{by_channel, 2 * units, 64}, {by_channel, units, 96}});
  };
  add(Algorithm::winograd2, Algorithm::winogradc2);
  if (call.precision_high) add(Algorithm::winograd4, Algorithm::winogradc4);
  return plans;
}

}  // namespace gt::conv
