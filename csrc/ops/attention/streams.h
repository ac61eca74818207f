// The order in which few queries read a block of keys, or of values.
//
// Memory is fastest when it serves a few long, distant streams. So the block is cut into four, and
// its *slots* take a key from each quarter in turn. The last few keys stay in order.
#pragma once

#include <algorithm>

#include "simd/attention/steps.h"

namespace gt::attention {

// Some neighbouring slots. Each tile passes over them in turn, so they must be few, or memory would
// stand idle during all passes but the first.
struct Stretch {
  Index slot;
  Index count;
  Index key;  // of the first slot
  Index step;
  Index wrap;
};

class Streams {
 public:
  explicit Streams(Index keys) : keys_(keys), apart_(keys / kStreams) {}

  template <class Body>
  void each_stretch(Index bytes_in_a_key, const Body& body) const {
    const Index most = std::max<Index>(kStretchBytes / bytes_in_a_key / kStreams, 4) * kStreams;
    const Index whole = apart_ * kStreams;
    for (Index slot = 0; slot < whole; slot += most) {
      body(Stretch{slot, std::min(most, whole - slot), slot / kStreams, apart_, 1 - whole});
    }
    if (whole < keys_) body(Stretch{whole, keys_ - whole, whole, 1, 0});
  }

  void add(const float* by_key, float* by_slot) const {
    for (Index j = 0; j < apart_; ++j) {
      for (Index v = 0; v < kStreams; ++v) by_slot[j * kStreams + v] += by_key[v * apart_ + j];
    }
    for (Index j = apart_ * kStreams; j < keys_; ++j) by_slot[j] += by_key[j];
  }

 private:
  static constexpr Index kStretchBytes = 8192;
  Index keys_;
  Index apart_;
};

}  // namespace gt::attention
