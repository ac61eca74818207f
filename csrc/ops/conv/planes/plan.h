// The parameters of a convolution on planes. A plan's name spells all of them. Where its method
// does not apply, `direct` stands in, so every plan computes every call that is not in float64.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gt::conv {

enum class Algorithm : std::uint8_t {
  direct,
  depthwise,   // a channel in each lane, if they come last
  winograd2,   // F(2x2, 3x3)
  winograd4,   // F(4x4, 3x3), which has about ten times the error, and so is coarse
  winogradc2,  // those two with a channel in each lane
  winogradc4,
  winogradp,  // for other kernels, in pieces
};

// How many outputs high and wide Winograd's tile is.
inline int tile_of(Algorithm algorithm) {
  return algorithm == Algorithm::winograd4 || algorithm == Algorithm::winogradc4 ? 4 : 2;
}

struct PlanesPlan {
  Algorithm algorithm = Algorithm::direct;
  int units = 512;     // in a box, roughly
  int channels = 128;  // of the output, that a task computes at most
  int threads = 0;     // at most this many; 0 is all of torch's
};

std::string name_of(const PlanesPlan& plan);
std::optional<PlanesPlan> planes_plan_named(const std::string& name);

}  // namespace gt::conv
