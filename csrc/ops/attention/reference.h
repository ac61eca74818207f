// Attention's reference, in float64, and its tolerance. It checks every element of every output.
//
// Working out every row would cost far more than the race. So the reference brings its own queries,
// mask and output gradients, whose rows repeat with a prime period. Rows that are alike share their
// scores, and differ only in how many keys `causal` lets them see.
//
// A plain call has the usual scale and a row that sees nothing. A scaled call has logits of up to
// about 50, the other order of heads and tokens, and a float32 mask. Both masks hide single keys
// and a third of them in one piece, and differ between heads.
#pragma once

#include "common/operator.h"

namespace gt {

std::unique_ptr<Reference> attention_reference();

}  // namespace gt
