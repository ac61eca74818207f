// What the tuner says of a candidate. The daemon adds the verdicts that end a worker.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace gt {

enum class Verdict : std::uint8_t { ok, unsupported, skipped, wrong, out_of_bounds, leaked };

inline const char* name_of(Verdict verdict) {
  return std::array{"ok", "unsupported", "skipped", "wrong", "out_of_bounds", "leaked"}.at(
      static_cast<int>(verdict));
}

struct Finding {
  Verdict verdict = Verdict::ok;
  std::string detail;

  [[nodiscard]] bool ok() const { return verdict == Verdict::ok; }
};

}  // namespace gt
