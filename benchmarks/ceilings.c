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
#define KEEP(value) __asm__ volatile("" : "+w"(value))
#else
#define CHAINS 12
#define KEEP(value) __asm__ volatile("" : "+v"(value))
#endif
#define UNROLL _Pragma("GCC unroll 32")

typedef float Vector __attribute__((vector_size(BYTES), aligned(4)));

/* Independent float32 multiply-adds on registers. Returns the FLOPs done. */
double multiply_add(long steps, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Vector sums[CHAINS], factor = (Vector){0} + 1e-3F;
    UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = factor * (float)i;
    for (long step = 0; step < steps; ++step) {
      UNROLL for (int i = 0; i < CHAINS; ++i) {
        KEEP(factor);
        sums[i] += factor * factor;
        KEEP(sums[i]);
      }
    }
  }
  return 2.0 * CHAINS * (BYTES / 4) * steps * threads;
}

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
