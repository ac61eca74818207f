// The optional parts of an instruction set that a family can need.
#pragma once

#include <cstdint>

namespace gt {

using Features = std::uint32_t;

namespace feature {
constexpr Features kAvx2 = 1U << 0U;    // with FMA and F16C
constexpr Features kAvx512 = 1U << 1U;  // F, BW, DQ and VL
constexpr Features kAvx512Bf16 = 1U << 2U;
constexpr Features kAvx512Vnni = 1U << 3U;
constexpr Features kNeon = 1U << 4U;
constexpr Features kArmDot = 1U << 5U;
constexpr Features kArmI8mm = 1U << 6U;
constexpr Features kArmBf16 = 1U << 7U;
constexpr Features kAvxVnni = 1U << 8U;
constexpr Features kAmx = 1U << 9U;  // we have no use for it, but it changes what we race against
// Twice as many vector adders as multipliers, as AMD's cores have. It only orders candidates.
constexpr Features kFastAdders = 1U << 10U;
}  // namespace feature

// Those that both the processor and the operating system support.
Features processor_features();

}  // namespace gt
