// NVIDIA's names, for the stand-ins, so that they build without NVIDIA's headers. With
// WITH_NVIDIAS_HEADERS those take this file's place, and check it: see test_library.py.
#pragma once

#include "cuda/abi.h"

// What the stand-ins need and the product does not.
#define STAND_IN_CONSTANTS(X)                 \
  X(CUBLAS_VERSION, 130101)                   \
  X(CUBLAS_STATUS_INVALID_VALUE, 7)           \
  X(CUBLAS_STATUS_NOT_SUPPORTED, 15)          \
  X(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, 0)     \
  X(CUBLASLT_MATRIX_LAYOUT_TYPE, 0)           \
  X(CUBLASLT_MATRIX_LAYOUT_ROWS, 2)           \
  X(CUBLASLT_MATRIX_LAYOUT_COLS, 3)           \
  X(CUBLASLT_MATRIX_LAYOUT_LD, 4)             \
  X(CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE, 4) \
  X(CUDA_SUCCESS, 0)                          \
  X(CUDA_ERROR_INVALID_VALUE, 1)              \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)          \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)        \
  X(CUDA_ERROR_NOT_FOUND, 500)                \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)          \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)         \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)

#ifdef WITH_NVIDIAS_HEADERS

#include <cublasLt.h>
#include <cuda.h>

#define AGREES(name, value) static_assert(int{name} == value, #name);
STAND_IN_CONSTANTS(AGREES)

#else

#define DECLARE(name, value) constexpr int name = value;
#define DECLARE_THEIRS(ours, name, value) DECLARE(name, value)
STAND_IN_CONSTANTS(DECLARE)
GT_CUDA_CONSTANTS(DECLARE_THEIRS)

// Enumerations.
typedef int cublasStatus_t, cublasComputeType_t, cudaDataType_t, cudaDataType,
    cublasLtMatmulDescAttributes_t, cublasLtMatrixLayoutAttribute_t,
    cublasLtMatmulPreferenceAttributes_t, cublasLtMatmulAlgoConfigAttributes_t,
    cublasLtMatmulAlgoCapAttributes_t, CUresult, CUdevice, CUstreamCaptureMode,
    CUstreamCaptureStatus;
// Handles.
typedef void *cublasLtHandle_t, *cublasLtMatmulDesc_t, *cublasLtMatrixLayout_t,
    *cublasLtMatmulPreference_t, *cudaStream_t, *CUstream, *CUevent, *CUmodule, *CUfunction;
using CUdeviceptr = unsigned long long;
using cublasLtMatmulAlgo_t = gt::cuda::Algo;

struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  std::size_t workspaceSize;
  cublasStatus_t state;
  char unused[20];
};
static_assert(sizeof(cublasLtMatmulHeuristicResult_t) == sizeof(gt::cuda::Estimate));

struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
};
static_assert(offsetof(CUlaunchConfig, hStream) == offsetof(gt::cuda::Launch, stream));

#endif
