// The GPU's instructions that C++ cannot spell. All other files here are simple enough to be
// compiled for the host as well, which is how they are tested without a GPU.
#pragma once

#include "arguments.h"

namespace gt::device {

// From Hopper on, a launch may start while the one before it is ending. No memory may be touched
// before this returns. Nothing here lets the next launch start early, since that is someone else's.
__device__ inline void wait_for_earlier_work() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline float* shared_floats() {
  extern __shared__ float floats[];
  return floats;
}

// For what is read once: it stays out of the first cache, and the second fetches ahead.
__device__ inline uint4 load_once(const char* from) {
#if __CUDA_ARCH__ >= 800
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from));
  return v;
#else
  return *reinterpret_cast<const uint4*>(from);
#endif
}

__device__ inline float widen(Type type, unsigned short bits) {
  if (type == Type::bfloat16) return __uint_as_float(unsigned{bits} << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// To the nearest, and ties to even.
__device__ inline unsigned short narrow(Type type, float value) {
  if (type == Type::bfloat16) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Two float8 values as two float16 values, exactly.
__device__ inline unsigned as_halves(Type type, unsigned short pair) {
  unsigned halves = 0;
#if __CUDA_ARCH__ >= 890
  if (type == Type::e4m3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if (type == Type::e5m2) asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
#endif
  return halves;
}

// sums[16, 8] += left[16, 16] @ right[16, 8], spread over a warp's threads as PTX's mma has it.
__device__ inline void multiply_add(Type type, float (&sums)[4], uint4 left, uint2 right) {
#if __CUDA_ARCH__ >= 800
#define GT_MMA(name)                                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." name "." name                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y))
  if (type == Type::bfloat16) GT_MMA("bf16");
  if (type == Type::float16) GT_MMA("f16");
#undef GT_MMA
#endif
}

}  // namespace gt::device
