/* This machine's ceilings, on all of torch's threads. Built for the processor that it runs on. */
#include <omp.h>
#include <stddef.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
#ifdef __aarch64__
#define CHAINS 24
#define KIND "w"
#else
#define CHAINS 12
#define KIND "v"
#endif
#define KEEP(value) __asm__ volatile("" : "+" KIND(value))
#define UNROLL _Pragma("GCC unroll 32")

typedef float Vector __attribute__((vector_size(BYTES), aligned(4)));

/* A function that repeats one step on independent sums in registers, and returns the FLOPs done. */
#define LOOP(name, products_in_a_lane, step)                                  \
  double name(long steps, int threads) {                                      \
    _Pragma("omp parallel num_threads(threads)") {                            \
      Vector sums[CHAINS], factor = (Vector){0} + 1e-3F, spare;               \
      UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = factor * (float)i;    \
      for (long done = 0; done < steps; ++done) {                             \
        UNROLL for (int i = 0; i < CHAINS; ++i) {                             \
          KEEP(factor);                                                       \
          step;                                                               \
          KEEP(sums[i]);                                                      \
        }                                                                     \
      }                                                                       \
    }                                                                         \
    return 2.0 * products_in_a_lane * CHAINS * (BYTES / 4) * steps * threads; \
  }
/* %0 is the sum, %1 a spare register and %2 the factor. */
#define WITH(code) __asm__ volatile(code : "+" KIND(sums[i]), "=&" KIND(spare) : KIND(factor))

LOOP(floats, 1, sums[i] += factor * factor)

#if defined(__AVX512BF16__)
LOOP(pairs, 2, WITH("vdpbf16ps %2, %2, %0"))
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
LOOP(pairs, 4, WITH("bfmmla %0.4s, %2.8h, %2.8h"))
#endif

#ifdef __AVX2__
LOOP(shorts, 2, WITH("vpmaddwd %2, %2, %1; vpaddd %1, %0, %0"))
#endif

/* The crossed tile adds twice before each multiply, which then stands for four products. */
#define CROSSED(multiply_add) WITH("vpaddw %2, %2, %1; vpaddw %2, %1, %1; " multiply_add)
#if defined(__AVX512VNNI__)
LOOP(fused_shorts, 2, WITH("vpdpwssd %2, %2, %0"))
LOOP(crossed, 4, CROSSED("vpdpwssd %1, %1, %0"))
#elif defined(__AVXVNNI__)
LOOP(fused_shorts, 2, WITH("%{vex%} vpdpwssd %2, %2, %0"))
LOOP(crossed, 4, CROSSED("%{vex%} vpdpwssd %1, %1, %0"))
#elif defined(__AVX2__)
LOOP(crossed, 4, CROSSED("vpmaddwd %1, %1, %1; vpaddd %1, %0, %0"))
#endif

#if defined(__AVX512VNNI__)
LOOP(quads, 4, WITH("vpdpbusd %2, %2, %0"))
#elif defined(__AVXVNNI__)
LOOP(quads, 4, WITH("%{vex%} vpdpbusd %2, %2, %0"))
#elif defined(__ARM_FEATURE_MATMUL_INT8)
LOOP(quads, 8, WITH("smmla %0.4s, %2.16b, %2.16b"))
#elif defined(__ARM_FEATURE_DOTPROD)
LOOP(quads, 4, WITH("sdot %0.4s, %2.16b, %2.16b"))
#endif

/* Reads the buffer once, four streams to a thread, which is the fastest way that we know. */
void read_memory(const Vector* data, size_t bytes, int threads) {
  const size_t length = bytes / BYTES / threads / 4;
#pragma omp parallel num_threads(threads)
  {
    const Vector* own = data + omp_get_thread_num() * 4 * length;
    Vector sums[4] = {};
    for (size_t at = 0; at < length; ++at) {
      UNROLL for (int i = 0; i < 4; ++i) sums[i] += own[i * length + at];
    }
    UNROLL for (int i = 0; i < 4; ++i) KEEP(sums[i]);
  }
}
