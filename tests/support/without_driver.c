/* Goes in front of the real libcublasLt, for the four calls that need a GPU. The real library then
 * checks every description and config that we give it. */
#include <string.h>

int cublasLtCreate(void** handle) { return *handle = handle, 0; }
int cublasLtMatmulAlgoCheck(void) { return 0; }
int cublasLtMatmulAlgoInit(void* handle, int compute, int scale, int a, int b, int c, int d, int id,
                           void* algo) {
  return memset(algo, 0, 64), 0;
}
int cublasLtMatmulAlgoGetHeuristic(void* handle, void* operation, void* a, void* b, void* c,
                                   void* d, void* preference, int room, void* results, int* count) {
  return *count = 1, 0;
}
