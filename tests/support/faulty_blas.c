/* A CBLAS library with one fault, chosen by -DFAULT_<name>. With none it is honest. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int calls;
void* volatile kept;
volatile float sink;

static void hoard(size_t bytes) {
  kept = malloc(bytes);
  if (kept) memset(kept, 1, bytes);
}

static void* sleeper(void* unused) {
  pause();
  return unused;
}

#ifdef FAULT_crash_on_load
__attribute__((constructor)) static void on_load(void) { *(volatile int*)8 = 1; }
#endif

#ifdef FAULT_no_symbol
#define cblas_sgemm something_else
#endif

void cblas_sgemm(int order, int trans_a, int trans_b, int m, int n, int k, float alpha,
                 const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc) {
  const long a_row = trans_a == 111 ? lda : 1, a_col = trans_a == 111 ? 1 : lda;
  const long b_row = trans_b == 111 ? ldb : 1, b_col = trans_b == 111 ? 1 : ldb;
  if (order != 101) abort();
  ++calls;
#if defined FAULT_segfault
  *(volatile int*)8 = 1;
#elif defined FAULT_abort
  abort();
#elif defined FAULT_exit
  exit(0);
#elif defined FAULT_spin
  for (;;) sink += 1;
#elif defined FAULT_deadlock
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  pthread_mutex_lock(&mutex);
  pthread_mutex_lock(&mutex);
#elif defined FAULT_leak
  hoard(256 << 10);
#elif defined FAULT_leak_mapping
  kept = mmap(NULL, 256 << 10, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#elif defined FAULT_leak_descriptor
  open("/dev/null", O_RDONLY);
#elif defined FAULT_leak_thread
  pthread_t thread;
  pthread_create(&thread, NULL, sleeper, NULL);
#elif defined FAULT_warm_up
  if (calls <= 3) hoard(16 << 20);
#elif defined FAULT_runaway
  for (int i = 0; i < 400; ++i) hoard(8 << 20), usleep(1000);
  pause();
#elif defined FAULT_write_after
  c[(long)(m - 1) * ldc + n] = 0;
#elif defined FAULT_write_before
  c[-1] = 0;
#elif defined FAULT_write_padding
  if (ldc > n) c[n] = 0;
#elif defined FAULT_read_after
  sink = b[(k - 1) * b_row + (n - 1) * b_col + 1];
#elif defined FAULT_read_before
  sink = a[-1];
#elif defined FAULT_modify_input
  *(volatile float*)a = *a;
#elif defined FAULT_ignore_beta
  beta = 0;
#elif defined FAULT_ignore_alpha
  alpha = 1;
#elif defined FAULT_late_crash
  if (calls == 20) *(volatile int*)8 = 1;
#elif defined FAULT_late_wrong
  if (calls == 9) alpha *= 2;
#elif defined FAULT_wrong_on_large_values
  if (a[0] > 1000) alpha *= 2;
#elif defined FAULT_wrong_once_flagged
  if (access(getenv("WRONG_FLAG"), F_OK) == 0) alpha *= 2;
#elif defined FAULT_crash_once
  if (open(getenv("CRASH_ONCE_FLAG"), O_CREAT | O_EXCL, 0600) >= 0) abort();
#elif defined FAULT_slow
  usleep(300000);
#elif defined FAULT_crawl
  sleep(1);
#elif defined FAULT_chatty
  if (write(1, "{\"type\": \"Reply\"}\n", 18) < 0) abort();
#endif
  for (long i = 0; i < m; ++i) {
    for (long j = 0; j < n; ++j) {
#if defined FAULT_unwritten
      if (i == m / 2 && j == n / 3) continue;
#endif
      float sum = 0;
      for (long p = 0; p < k; ++p) sum += a[i * a_row + p * a_col] * b[p * b_row + j * b_col];
#if defined FAULT_one_element
      if (i == m / 2 && j == n / 3) sum += 0.25F;
#elif defined FAULT_low_precision
      sum *= 1.001F;
#endif
#if defined FAULT_read_output
      c[i * ldc + j] = alpha * sum + beta * c[i * ldc + j];
#else
      c[i * ldc + j] = alpha * sum + (beta == 0 ? 0 : beta * c[i * ldc + j]);
#endif
    }
  }
}
