// A smaller problem of the same kind, on the same operands, for timing a default that is too slow
// to be run whole.
#pragma once

#include "operators/operator.h"

namespace gt {

// Its sizes multiply to about `share` of the whole's. Its work need not: causal attention's goes
// with the square of its rows.
std::shared_ptr<Problem> part_of(const Problem& whole, double share);

}  // namespace gt
