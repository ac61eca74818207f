// Chooses among the builds of the kernels at run time.
#include "kernels/isa.h"

namespace gt {

extern const Isa isa_baseline;
#ifdef __x86_64__
extern const Isa isa_avx2;
extern const Isa isa_avx512;
#endif

const std::vector<const Isa*>& usable_isas() {
  static const auto usable = [] {
    std::vector<const Isa*> isas;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      isas.push_back(&isa_avx512);
    }
    // Every processor with these two also has F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) isas.push_back(&isa_avx2);
#endif
    isas.push_back(&isa_baseline);
    return isas;
  }();
  return usable;
}

}  // namespace gt
