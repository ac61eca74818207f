// What the checks of an instruction family share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "common/scratch.h"
#include "ops/gemm/plan.h"
#include "ops/operators.h"
#include "simd/isa.h"

namespace gt {

constexpr unsigned char kNan = 0xff;  // in every byte, for every type
using Bytes = std::vector<unsigned char>;

inline std::mt19937 random_bits(1);
inline std::string current_case;

inline void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::printf("%s: %s\n", current_case.c_str(), otherwise);
  std::exit(1);
}

inline void start_case(const std::string& plan, const Problem& problem, int threads) {
  current_case = plan + " on " + std::to_string(threads) + " threads, dtype " +
                 std::to_string(static_cast<int>(problem.dtype)) + ", sizes";
  for (const Index size : operator_of(problem).axes_of(problem))
    current_case += " " + std::to_string(size);
}

template <class T>
T pick(std::initializer_list<T> of) {
  return of.begin()[random_bits() % of.size()];
}

inline Index size_up_to(Index most) { return pick({0, 0, 0, 1}) ? 1 : 1 + random_bits() % most; }

inline Plan random_plan() {
  return {pick({Method::dot, Method::stream, Method::packed, Method::quad, Method::transposed}),
          pick({1, 2, 3, 4, 6}),
          pick({1, 7, 256}),
          pick({5, 64, 4096}),
          pick({8, 16, 70, 4096}),
          pick({1, 12, 48, 4096}),
          pick({0, 1, 2}),
          pick({Split::n, Split::m, Split::k, Split::batch, Split::grid}),
          0,
          pick({false, false, true}),
          pick({false, true, true}),
          pick({1, 4}),
          pick({false, true})};
}

struct ExactScratch final : Scratch {
  std::vector<Bytes> taken;
  void* take(Index bytes) override { return taken.emplace_back(bytes, kNan).data(); }
  void release() override { taken.clear(); }
};

// The arguments are the name of a check, the family and, for a random check, the number of cases.
inline int run_check(int count, char** arguments,
                     const std::map<std::string, void (*)(const Isa&, int)>& random,
                     const std::map<std::string, void (*)(const Isa&)>& others) {
  const std::string what = count > 1 ? arguments[1] : "";
  for (const Isa* isa : usable_isas()) {
    if (count < 3 || isa->name != std::string(arguments[2])) continue;
    if (count == 4) {
      random.at(what)(*isa, std::atoi(arguments[3]));
    } else {
      others.at(what)(*isa);
    }
    std::puts("passed");
    return 0;
  }
  std::puts("no such family on this processor");
  return 2;
}

}  // namespace gt
