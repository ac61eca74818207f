// The part of cuBLASLt's and the driver's C interface that we call, declared here so that building
// needs no CUDA. tests/support/abi_check.cpp holds every line against NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gt::cuda {

using Status = int;
using Handle = struct HandleTag*;
using Operation = struct OperationTag*;
using Layout = struct LayoutTag*;
using Preference = struct PreferenceTag*;
using Stream = struct StreamTag*;
using Event = struct EventTag*;
using Module = struct ModuleTag*;
using Function = struct FunctionTag*;

struct Algo {
  std::uint64_t data[8];
};

struct Estimate {
  Algo algo;
  std::size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct Launch {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// X(our name, NVIDIA's, value)
#define GT_CUDA_CONSTANTS(X)                                           \
  X(kSuccess, CUBLAS_STATUS_SUCCESS, 0)                                \
  X(kAllocFailed, CUBLAS_STATUS_ALLOC_FAILED, 3)                       \
  X(kFloat32, CUDA_R_32F, 0)                                           \
  X(kFloat64, CUDA_R_64F, 1)                                           \
  X(kFloat16, CUDA_R_16F, 2)                                           \
  X(kBFloat16, CUDA_R_16BF, 14)                                        \
  X(kE4M3, CUDA_R_8F_E4M3, 28)                                         \
  X(kE5M2, CUDA_R_8F_E5M2, 29)                                         \
  X(kCompute32, CUBLAS_COMPUTE_32F, 68)                                \
  X(kCompute64, CUBLAS_COMPUTE_64F, 70)                                \
  X(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                    \
  X(kNotTransposed, CUBLAS_OP_N, 0)                                    \
  X(kTransposed, CUBLAS_OP_T, 1)                                       \
  X(kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                \
  X(kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)      \
  X(kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                       \
  X(kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                       \
  X(kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                       \
  X(kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                \
  X(kScaleA, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 17)                 \
  X(kScaleB, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 18)                 \
  X(kFastAccumulation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 25)            \
  X(kBiasType, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, 26)                \
  X(kScaleModeA, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 31)                \
  X(kScaleModeB, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 32)                \
  X(kScaleVector, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, 3)       \
  X(kNoEpilogue, CUBLASLT_EPILOGUE_DEFAULT, 1)                         \
  X(kRelu, CUBLASLT_EPILOGUE_RELU, 2)                                  \
  X(kBias, CUBLASLT_EPILOGUE_BIAS, 4)                                  \
  X(kGelu, CUBLASLT_EPILOGUE_GELU, 32)                                 \
  X(kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)       \
  X(kReductionsAllowed, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  X(kAlignedA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)          \
  X(kAlignedB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)          \
  X(kAlignedC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)          \
  X(kAlignedD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)          \
  X(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)   \
  X(kEveryReduction, CUBLASLT_REDUCTION_SCHEME_MASK, 7)                \
  X(kCanSplit, CUBLASLT_ALGO_CAP_SPLITK_SUPPORT, 0)                    \
  X(kCanReduce, CUBLASLT_ALGO_CAP_REDUCTION_SCHEME_MASK, 1)            \
  X(kCanSwizzle, CUBLASLT_ALGO_CAP_CTA_SWIZZLING_SUPPORT, 2)           \
  X(kTiles, CUBLASLT_ALGO_CAP_TILE_IDS, 6)                             \
  X(kLastCustom, CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX, 7)               \
  X(kStages, CUBLASLT_ALGO_CAP_STAGES_IDS, 13)                         \
  X(kNeedsAlignedA, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES, 16)       \
  X(kNeedsAlignedB, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_B_BYTES, 17)       \
  X(kNeedsAlignedC, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_C_BYTES, 18)       \
  X(kNeedsAlignedD, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES, 19)       \
  X(kId, CUBLASLT_ALGO_CONFIG_ID, 0)                                   \
  X(kTile, CUBLASLT_ALGO_CONFIG_TILE_ID, 1)                            \
  X(kSplit, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 2)                        \
  X(kReduction, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 3)              \
  X(kSwizzle, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4)                   \
  X(kCustom, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 5)                    \
  X(kStage, CUBLASLT_ALGO_CONFIG_STAGES_ID, 6)                         \
  X(kInner, CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 7)                    \
  X(kCluster, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 8)                \
  X(kInnerShapes, CUBLASLT_MATMUL_INNER_SHAPE_END, 5)                  \
  X(kClusterShapes, CUBLASLT_CLUSTER_SHAPE_END, 52)                    \
  X(kNotCapturing, CU_STREAM_CAPTURE_STATUS_NONE, 0)                   \
  X(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                         \
  X(kNotReady, CUDA_ERROR_NOT_READY, 600)                              \
  X(kStartEarly, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GT_CONSTANT(ours, theirs, value) constexpr int ours = value;
GT_CUDA_CONSTANTS(GT_CONSTANT)
#undef GT_CONSTANT

// X(our name, NVIDIA's, type)
// clang-format off
#define GT_CUBLASLT_FUNCTIONS(X)                                                                   \
  X(version, cublasLtGetVersion, std::size_t())                                                    \
  X(status_name, cublasLtGetStatusName, const char*(Status))                                       \
  X(create, cublasLtCreate, Status(Handle*))                                                       \
  X(create_operation, cublasLtMatmulDescCreate, Status(Operation*, int, int))                      \
  X(destroy_operation, cublasLtMatmulDescDestroy, Status(Operation))                               \
  X(set_operation, cublasLtMatmulDescSetAttribute, Status(Operation, int, const void*, std::size_t)) \
  X(create_layout, cublasLtMatrixLayoutCreate,                                                     \
    Status(Layout*, int, std::uint64_t, std::uint64_t, std::int64_t))                              \
  X(destroy_layout, cublasLtMatrixLayoutDestroy, Status(Layout))                                   \
  X(set_layout, cublasLtMatrixLayoutSetAttribute, Status(Layout, int, const void*, std::size_t))   \
  X(create_preference, cublasLtMatmulPreferenceCreate, Status(Preference*))                        \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy, Status(Preference))                       \
  X(set_preference, cublasLtMatmulPreferenceSetAttribute,                                          \
    Status(Preference, int, const void*, std::size_t))                                             \
  X(heuristic, cublasLtMatmulAlgoGetHeuristic,                                                     \
    Status(Handle, Operation, Layout, Layout, Layout, Layout, Preference, int, Estimate*, int*))   \
  X(ids, cublasLtMatmulAlgoGetIds, Status(Handle, int, int, int, int, int, int, int, int*, int*))  \
  X(init, cublasLtMatmulAlgoInit, Status(Handle, int, int, int, int, int, int, int, Algo*))        \
  X(capability, cublasLtMatmulAlgoCapGetAttribute,                                                 \
    Status(const Algo*, int, void*, std::size_t, std::size_t*))                                    \
  X(get_config, cublasLtMatmulAlgoConfigGetAttribute,                                              \
    Status(const Algo*, int, void*, std::size_t, std::size_t*))                                    \
  X(set_config, cublasLtMatmulAlgoConfigSetAttribute, Status(Algo*, int, const void*, std::size_t)) \
  X(check, cublasLtMatmulAlgoCheck,                                                                \
    Status(Handle, Operation, Layout, Layout, Layout, Layout, const Algo*, Estimate*))             \
  X(matmul, cublasLtMatmul,                                                                        \
    Status(Handle, Operation, const void*, const void*, Layout, const void*, Layout, const void*,  \
           const void*, Layout, void*, Layout, const Algo*, void*, std::size_t, Stream))

#define GT_DRIVER_FUNCTIONS(X)                                                  \
  X(current_device, cuCtxGetDevice, Status(int*))                               \
  X(is_capturing, cuStreamIsCapturing, Status(Stream, int*))                    \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, Status(int*))     \
  X(load_module, cuModuleLoadData, Status(Module*, const void*))                \
  X(find_function, cuModuleGetFunction, Status(Function*, Module, const char*)) \
  X(launch, cuLaunchKernelEx, Status(const Launch*, Function, void**, void**))  \
  X(create_event, cuEventCreate, Status(Event*, unsigned))                      \
  X(record_event, cuEventRecord, Status(Event, Stream))                         \
  X(query_event, cuEventQuery, Status(Event))                                   \
  X(elapsed, cuEventElapsedTime, Status(float*, Event, Event))
// clang-format on

}  // namespace gt::cuda
