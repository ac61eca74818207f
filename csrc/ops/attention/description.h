// Fused attention, forward or backward, whose problem is an Attention.
#pragma once

#include "common/operator.h"
#include "ops/attention/problem.h"

namespace gt {

const Operator& attention_operator();
std::unique_ptr<Backend> attention_backend();
std::unique_ptr<Reference> attention_reference();
void add_attention_spots(const Attention& call, Spots& spots);

// Gives the operands strides with no gaps: a token's heads lie together, or else a head's tokens.
// One mask serves every head.
void lay_out(Attention& call, bool by_token);

}  // namespace gt
