// The parameters of our attention. A plan's name spells all of them, and every plan computes every
// call, forward and backward. But those in 16-bit integers only go forward.
//
// On Zen 3, reading float32 keys in place and prefetching a cache by hand made no measurable
// difference, so no plan offers them. Nor did packing weights as int16 in the softmax's own pass.
#pragma once

#include <optional>
#include <string>

namespace gt::attention {

struct Plan {
  bool by_lanes = true;  // a query in each lane, or else, going forward, one row of scores for each
  int width = 2;         // of a tile, in vectors
  int queries = 256;     // the most in a block, counting each head of a group
  int keys = 64;         // in a block
  int split = 256;  // the fewest keys (backward: queries) worth a part of their own; 0 never splits
  bool prefetch = true;  // the next block; rows leave that to the processor
  bool pairs = false;    // going forward, by lanes, multiply bfloat16 in pairs if the processor can
  int threads = 0;       // at most this many; 0 is all of torch's
  bool in_int16 = false;  // by lanes, and with the width of that kernel
  bool crossed = false;   // which of the two
};

std::string name_of(const Plan& plan);
std::optional<Plan> plan_named(const std::string& name);

}  // namespace gt::attention
