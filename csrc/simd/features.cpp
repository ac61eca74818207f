#include "simd/features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace gt {

Features processor_features() {
  Features found = 0;
#if defined(__x86_64__)
  // Every processor with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found |= feature::kAvx2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found |= feature::kAvx512;
  }
  if (__builtin_cpu_supports("avx512bf16")) found |= feature::kAvx512Bf16;
  if (__builtin_cpu_supports("avx512vnni")) found |= feature::kAvx512Vnni;
  if (__builtin_cpu_is("amd")) found |= feature::kFastAdders;
  // Older compilers know neither of these. AVX-VNNI needs no more of the system than AVX2 does.
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  if ((edx & (1U << 24U)) != 0) found |= feature::kAmx;
  if (eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & (1U << 4U)) != 0) {
    found |= feature::kAvxVnni;
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0) found |= feature::kNeon;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) found |= feature::kArmDot;
#ifdef HWCAP2_BF16  // since Linux 5.6
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) found |= feature::kArmI8mm;
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0) found |= feature::kArmBf16;
#endif
#endif
  return found;
}

}  // namespace gt
