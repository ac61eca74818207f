#include "tuner/bench.h"

#include <algorithm>

namespace gt {
namespace {

constexpr Index kWindows = 4;
constexpr Index kLongestWindow = 32;  // calls
// Warming up ends and leaking does not: only this many growing windows in a row are a leak.
constexpr int kLeakStreak = 6;
// Once the calls that were asked for are made. Kinds of holding may take turns at growing for ever.
constexpr Index kMostSpareWindows = Index{4} * kLeakStreak;

}  // namespace

Finding Bench::examine(const std::string& name, double seconds, Index calls) {
  const double end = wall_seconds() + seconds;
  Index turn = 2;
  Index window = 1;
  std::array<int, kHoldingNames.size()> streaks{};
  for (Index windows = 1, spare = 0; spare < kMostSpareWindows; ++windows) {
    const Holdings before = held();
    const double start = wall_seconds();
    for (Index call = 0; call < window; ++call) {
      if (Finding finding = check(name, turn++); !finding.ok()) return finding;
    }
    const Holdings after = held();
    for (std::size_t kind = 0; kind < streaks.size(); ++kind) {
      streaks[kind] = after[kind] > before[kind] ? streaks[kind] + 1 : 0;
      if (streaks[kind] < kLeakStreak) continue;
      return {Verdict::leaked, "it kept " + std::to_string(after[kind] - before[kind]) + " more " +
                                   kHoldingNames[kind] + " after " + std::to_string(window) +
                                   " more calls, " + std::to_string(kLeakStreak) + " times over"};
    }
    const bool growing = *std::max_element(streaks.begin(), streaks.end()) > 0;
    if (turn >= std::max<Index>(calls, 4)) {
      if (!growing && (windows > kWindows || wall_seconds() > end)) break;
      ++spare;
    }
    const double fits = seconds / kWindows / (wall_seconds() - start) * static_cast<double>(window);
    window = fits > 1 ? static_cast<Index>(std::min<double>(fits, kLongestWindow)) : 1;  // or NaN
  }
  return {};
}

}  // namespace gt
