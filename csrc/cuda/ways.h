// Which steps, and which of our own multiplies, are worth trying on a problem.
#pragma once

#include <string>
#include <vector>

#include "gemm.h"

namespace gt::cuda {

// Names of steps, the most promising first. The empty one is a single multiply. For a range of
// sizes, give the largest: its temporaries must fit too.
std::vector<std::string> ways_for(const Gemm& gemm);

constexpr Index kWidestThinTile = 64;

// Names of thin multiplies for this many rows, the most promising first. Tiles of more columns than
// `widest` would leave multiprocessors idle, so they come last.
std::vector<std::string> thin_names(Index rows, Index widest);

}  // namespace gt::cuda
