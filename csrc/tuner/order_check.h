// Whether the plain kernel gives, on this processor, the bits that it is meant to give on all.
#pragma once

#include <string>

#include "common/problem.h"
#include "simd/isa.h"

namespace gt {

// Of all of a problem's outputs, gaps included.
std::uint64_t digest_of_outputs(Problem& problem);

// Runs it on problems of every kind, against guard pages and their references, and compares its
// bits with stored digests. Returns what is wrong, or nothing.
std::string check_order(const Isa& isa);

}  // namespace gt
