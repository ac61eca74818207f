// The parameters of the built-in kernels. A plan's name spells all of them, so a stored name
// is enough to run it again. Every plan computes every problem; only its speed depends on fit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "simd/microkernel.h"

namespace gt {

// The dimension that threads share first. `grid` shares m and n together.
enum class Split : std::uint8_t { n, m, k, batch, grid };

struct Plan {
  Method method = Method::packed;
  int width = 2;  // a tile's columns (dot, quad) or vectors; its rows fill the remaining registers
  int mc = 192;   // rows of a that are converted at once
  int nc = 1024;  // columns whose partial sums are kept at once
  int kc = 256;   // depth of a block
  int nb = 64;    // columns in a block of b
  int prefetch = 1;  // how many blocks of b ahead to prefetch; 0 leaves it to the hardware
  Split split = Split::n;
  int threads = 0;      // at most this many; 0 is all of torch's
  bool swap = false;    // compute the transposed product
  bool pairs = false;   // multiply bfloat16 in pairs, unwidened, if the processor can
  int pieces = 1;       // the most parts for each thread, which any thread may take
  bool shares = false;  // pack an operand once for all the parts that read it (sharing.h)
};

// Packing a pays once more panels of b than this read it.
constexpr int kMostPanelsInPlace = 3;

std::string name_of(const Plan& plan);
std::optional<Plan> plan_named(const std::string& name);

}  // namespace gt
