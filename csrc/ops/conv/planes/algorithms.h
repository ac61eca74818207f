// The ways to compute a pass on planes. Each returns false if a value that it wrote is not finite.
// They multiply the padding, and Winograd's subtracts one input from another, so such a value may
// have reached other outputs than it does in PyTorch.
#pragma once

#include "common/scratch.h"
#include "ops/conv/pass.h"
#include "ops/conv/planes/plan.h"
#include "simd/conv/steps.h"

namespace gt::conv {

struct Team {
  const Steps& steps;
  int most;     // threads that may work
  int threads;  // torch's count
  Scratch& scratch;
};

// Its order is the reproducible one: docs/reference/reproducible.md.
bool convolve_directly(const Team& team, const PlanesPlan& plan, const Pass& pass);

// It gives the bits of the above.
bool is_depthwise_by_lanes(const Pass& pass, Index lanes);
bool convolve_depthwise(const Team& team, const PlanesPlan& plan, const Pass& pass);

constexpr Index kLongestWinogradChain = 128;
constexpr Index kLeastWinogradChannels = 8;

// For a pass that `is_3x3`.
bool convolve_by_winograd(const Team& team, const PlanesPlan& plan, const Pass& pass);

// For one that `is_flat_3x3`.
bool convolve_by_channel(const Team& team, const PlanesPlan& plan, const Pass& pass);
bool find_weights_gradient_by_channel(const Team& team, const Pass& pass);

// For one with a `saving_of_pieces`.
bool convolve_in_pieces(const Team& team, const PlanesPlan& plan, const Pass& pass);

bool find_weights_gradient(const Team& team, const Pass& pass);

// Of a side of the pass, for each of its channels.
void sum_pixels(const Team& team, const Pass& pass, const Side& side, void* to);

}  // namespace gt::conv
