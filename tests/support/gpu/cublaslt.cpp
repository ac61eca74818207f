// Stands in for libcublasLt. It refuses what NVIDIA's header says is refused, and has two
// algorithms:
//
//   tiled   needs 16-byte alignment, and has tiles, stages, swizzles and clusters.
//   plain   takes any alignment but no float8, and is twice as slow.
//
// Both split k, which pays if k is long. The heuristic knows neither that nor the best tile.
//
// With the setting "tiled_id" at 66, the tiled one has that algorithm's number and its fault.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "device.h"
#include "vendor.h"

using namespace stand_in;

namespace {

constexpr int kPlain = 21, kDropsTerms = 66;
int tiled_id() { return setting("tiled_id", 6); }
constexpr auto kOk = CUBLAS_STATUS_SUCCESS, kInvalid = CUBLAS_STATUS_INVALID_VALUE,
               kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
const std::map<unsigned, double> kTiles{{5, 1.3}, {11, 0.9}, {15, 1.0}, {20, 1.2}};
const std::map<int, Type> kTypes{{CUDA_R_32F, Type::f32},      {CUDA_R_64F, Type::f64},
                                 {CUDA_R_16F, Type::f16},      {CUDA_R_16BF, Type::bf16},
                                 {CUDA_R_8F_E4M3, Type::e4m3}, {CUDA_R_8F_E5M2, Type::e5m2}};

// Attributes by their number, each of which takes only its own size.
struct Attributes {
  std::map<int, std::pair<size_t, long>> all;

  long operator[](int attribute) const { return all.at(attribute).second; }
  cublasStatus_t set(int attribute, const void* from, size_t size) {
    const auto found = all.find(attribute);
    if (found == all.end() || found->second.first != size) return kInvalid;
    found->second.second = 0;
    std::memcpy(&found->second.second, from, size);
    return kOk;
  }
};

Attributes& of(const void* descriptor) { return *(Attributes*)descriptor; }

template <class Descriptor>
cublasStatus_t create(Descriptor* out, Attributes attributes) {
  *out = (Descriptor) new Attributes(attributes);
  return kOk;
}

struct Config {
  int32_t field[9];
  int32_t compute, type;
};
Config& config_of(const cublasLtMatmulAlgo_t* algo) { return *(Config*)algo; }

#define FIELD(name) config.field[CUBLASLT_ALGO_CONFIG_##name]
#define DESC(name) of(operation)[CUBLASLT_MATMUL_DESC_##name]
#define LAYOUT(layout, name) of(layout)[CUBLASLT_MATRIX_LAYOUT_##name]

size_t size_of_field(int attribute) {
  return attribute >= CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID ? 2 : 4;
}

struct Described {
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c, d;

  static Matrix matrix(cublasLtMatrixLayout_t layout, bool transposed, const void* data) {
    const long ld = LAYOUT(layout, LD);
    return {data, kTypes.at(LAYOUT(layout, TYPE)), LAYOUT(layout, STRIDED_BATCH_OFFSET),
            transposed ? ld : 1, transposed ? 1 : ld};
  }
  long m() const { return LAYOUT(d, ROWS); }
  long n() const { return LAYOUT(d, COLS); }
  long k() const { return DESC(TRANSA) ? LAYOUT(a, ROWS) : LAYOUT(a, COLS); }
  bool is_float8() const { return size_of(matrix(a, false, nullptr).type) == 1; }

  bool has_aligned_strides() const {
    long bits = 0;
    for (const auto layout : {a, b, d}) {
      const Matrix each = matrix(layout, false, nullptr);
      bits |= (each.col | each.batch) * size_of(each.type);
      if (setting("aligned_sizes", 0)) bits |= LAYOUT(layout, ROWS) * size_of(each.type);
    }
    return bits % 16 == 0;
  }

  cublasStatus_t check(const Config& config, size_t& workspace) const {
    const bool ta = DESC(TRANSA), tb = DESC(TRANSB);
    if ((ta ? LAYOUT(a, COLS) : LAYOUT(a, ROWS)) != m() || of(c).all != of(d).all ||
        (tb ? LAYOUT(b, ROWS) : LAYOUT(b, COLS)) != n() ||
        (tb ? LAYOUT(b, COLS) : LAYOUT(b, ROWS)) != k()) {
      return kInvalid;
    }
    for (const auto layout : {a, b, d}) {
      if (LAYOUT(layout, LD) < LAYOUT(layout, ROWS)) return kInvalid;
      if (LAYOUT(layout, BATCH_COUNT) != LAYOUT(d, BATCH_COUNT)) return kInvalid;
    }
    if (config.compute != DESC(COMPUTE_TYPE) || config.type != LAYOUT(a, TYPE)) return kUnsupported;
    if (is_float8() && (!ta || tb || !DESC(A_SCALE_POINTER) || !DESC(B_SCALE_POINTER))) {
      return kUnsupported;
    }
    const bool splits = FIELD(SPLITK_NUM) > 1;
    if (FIELD(SPLITK_NUM) < 1 || FIELD(SPLITK_NUM) > k() || FIELD(INNER_SHAPE_ID) != 0 ||
        FIELD(CUSTOM_OPTION) != 0 || splits != (FIELD(REDUCTION_SCHEME) != 0)) {
      return kUnsupported;
    }
    if (FIELD(ID) == kPlain) {
      if (FIELD(TILE_ID) | FIELD(STAGES_ID) | FIELD(CTA_SWIZZLING) | FIELD(CLUSTER_SHAPE_ID)) {
        return kUnsupported;
      }
    } else if (!has_aligned_strides() || !kTiles.count(FIELD(TILE_ID)) ||
               FIELD(CTA_SWIZZLING) > 1 || FIELD(STAGES_ID) != (FIELD(TILE_ID) == 11 ? 13 : 7) ||
               !std::set{0, 2, 3}.count(FIELD(CLUSTER_SHAPE_ID))) {
      return kUnsupported;
    }
    if (n() == setting("refused_rows", -1)) return kUnsupported;
    workspace = splits ? FIELD(SPLITK_NUM) * setting("workspace_per_split", 4096) : 0;
    return kOk;
  }

  double slowness(const Config& config) const {
    const double split = FIELD(SPLITK_NUM);
    double slow = k() >= 1024 ? 0.3 + 0.7 / split + split / setting("splits_per_call", 100) : split;
    if (FIELD(REDUCTION_SCHEME) == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE) slow *= 0.9;
    if (n() == setting("slow_rows", -1)) slow *= 3;
    if (FIELD(ID) == kPlain) return slow * setting("plain_percent", 200) / 100;
    slow *= kTiles.at(FIELD(TILE_ID)) * (FIELD(CLUSTER_SHAPE_ID) == 3 ? 0.95 : 1);
    return slow * (FIELD(CTA_SWIZZLING) ? 1.05 : 1) * setting("tiled_percent", 100) / 100;
  }
};

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusName(cublasStatus_t status) {
  return status == kUnsupported ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_INVALID_VALUE";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  forbid_in_capture();
  *handle = (cublasLtHandle_t) new int(stand_in_device());
  return kOk;
}

#define ATTRIBUTE(prefix, name, type, usual) \
  {                                          \
    prefix##name, { sizeof(type), usual }    \
  }
#define D(...) ATTRIBUTE(CUBLASLT_MATMUL_DESC_, __VA_ARGS__)
#define L(...) ATTRIBUTE(CUBLASLT_MATRIX_LAYOUT_, __VA_ARGS__)
#define P(...) ATTRIBUTE(CUBLASLT_MATMUL_PREF_, __VA_ARGS__)

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* out, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if ((compute == CUBLAS_COMPUTE_64F) != (scale == CUDA_R_64F)) return kInvalid;
  return create(
      out,
      {{D(COMPUTE_TYPE, int32_t, compute), D(TRANSA, int32_t, 0), D(TRANSB, int32_t, 0),
        D(EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_DEFAULT), D(BIAS_POINTER, void*, 0),
        D(BIAS_DATA_TYPE, int32_t, -1), D(A_SCALE_POINTER, void*, 0), D(B_SCALE_POINTER, void*, 0),
        D(A_SCALE_MODE, int32_t, 0), D(B_SCALE_MODE, int32_t, 0), D(FAST_ACCUM, int8_t, 0)}});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* out, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return create(
      out, {{L(TYPE, uint32_t, type), L(ROWS, uint64_t, rows), L(COLS, uint64_t, cols),
             L(LD, int64_t, ld), L(BATCH_COUNT, int32_t, 1), L(STRIDED_BATCH_OFFSET, int64_t, 0)}});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* out) {
  return create(
      out, {{P(MAX_WORKSPACE_BYTES, uint64_t, 0), P(REDUCTION_SCHEME_MASK, uint32_t, 7),
             P(MIN_ALIGNMENT_A_BYTES, uint32_t, 256), P(MIN_ALIGNMENT_B_BYTES, uint32_t, 256),
             P(MIN_ALIGNMENT_C_BYTES, uint32_t, 256), P(MIN_ALIGNMENT_D_BYTES, uint32_t, 256)}});
}

#define DESCRIPTOR(name, attributes)                                                             \
  cublasStatus_t name##Destroy(name##_t descriptor) { return delete &of(descriptor), kOk; }      \
  cublasStatus_t name##SetAttribute(name##_t descriptor, attributes attribute, const void* from, \
                                    size_t size) {                                               \
    return of(descriptor).set(attribute, from, size);                                            \
  }
DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)

cublasStatus_t cublasLtMatmulAlgoGetIds(cublasLtHandle_t, cublasComputeType_t, cudaDataType_t,
                                        cudaDataType_t a, cudaDataType_t, cudaDataType_t,
                                        cudaDataType_t, int room, int ids[], int* count) {
  *count = std::min(room, size_of(kTypes.at(a)) == 1 ? 1 : 2);
  std::copy_n(std::vector{tiled_id(), kPlain}.begin(), *count, ids);
  return kOk;
}

cublasStatus_t cublasLtMatmulAlgoInit(cublasLtHandle_t, cublasComputeType_t compute, cudaDataType_t,
                                      cudaDataType_t a, cudaDataType_t, cudaDataType_t,
                                      cudaDataType_t, int id, cublasLtMatmulAlgo_t* algo) {
  if (id != tiled_id() && (id != kPlain || size_of(kTypes.at(a)) == 1)) return kUnsupported;
  config_of(algo) = {{id, 0, 1}, compute, a};
  return kOk;
}

cublasStatus_t cublasLtMatmulAlgoConfigSetAttribute(cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    const void* from, size_t size) {
  if (attribute == CUBLASLT_ALGO_CONFIG_ID || size != size_of_field(attribute)) return kInvalid;
  std::memcpy(&config_of(algo).field[attribute], from, size);
  return kOk;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void* to, size_t size, size_t* written) {
  if (size != size_of_field(attribute)) return kInvalid;
  std::memcpy(to, &config_of(algo).field[attribute], *written = size);
  return kOk;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                 cublasLtMatmulAlgoCapAttributes_t attribute,
                                                 void* to, size_t size, size_t* written) {
  const Config& config = config_of(algo);
  const bool tiled = FIELD(ID) == tiled_id();
  std::vector<uint32_t> values;
  switch (attribute) {
    case CUBLASLT_ALGO_CAP_SPLITK_SUPPORT:
      values = {1};
      break;
    case CUBLASLT_ALGO_CAP_REDUCTION_SCHEME_MASK:
      values = {7};
      break;
    case CUBLASLT_ALGO_CAP_CTA_SWIZZLING_SUPPORT:
      values = {tiled};
      break;
    case CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX:
      values = {0};
      break;
    case CUBLASLT_ALGO_CAP_TILE_IDS:
      if (tiled) values = {5, 11, 15, 20};
      break;
    case CUBLASLT_ALGO_CAP_STAGES_IDS:
      if (tiled) values = {7, 13};
      break;
    case CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES ... CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES:
      values = {tiled ? 16 : uint32_t(size_of(kTypes.at(config.type)))};
      break;
    default:
      return kInvalid;
  }
  *written = values.size() * sizeof values[0];
  if (size != 0 && (to == nullptr || size != *written)) return kInvalid;
  if (size != 0) std::memcpy(to, values.data(), size);
  return kOk;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  return result->state =
             Described{operation, a, b, c, d}.check(config_of(algo), result->workspaceSize);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  bool aligned = true;
  for (int attribute = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
       attribute <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; ++attribute) {
    aligned &= of(preference)[attribute] >= 16;
  }
  *count = 0;
  for (const int tile : {15, 20, 5, 0}) {
    if (*count == room || setting("no_heuristic", 0) || (tile != 0 && !aligned)) continue;
    auto& result = results[*count];
    Config& config = config_of(&result.algo) = {
        {tile ? tiled_id() : kPlain, tile, 1}, int(DESC(COMPUTE_TYPE)), int(LAYOUT(a, TYPE))};
    FIELD(STAGES_ID) = tile ? 7 : 0;
    result.state = Described{operation, a, b, c, d}.check(config, result.workspaceSize);
    *count += result.state == kOk;
  }
  return *count > 0 ? kOk : kUnsupported;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t a,
                              const void* B, cublasLtMatrixLayout_t b, const void* beta,
                              const void* C, cublasLtMatrixLayout_t c, void* D,
                              cublasLtMatrixLayout_t d, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Described it{operation, a, b, c, d};
  const Config& config = config_of(algo);
  Multiply job{LAYOUT(d, BATCH_COUNT),
               it.m(),
               it.n(),
               it.k(),
               it.matrix(a, DESC(TRANSA), A),
               it.matrix(b, DESC(TRANSB), B),
               it.matrix(c, false, C),
               it.matrix(d, false, D)};
  if (const auto status = it.check(config, job.workspace_bytes); status != kOk) return status;
  if (*(int*)handle != stand_in_device() || workspace_bytes < job.workspace_bytes ||
      (job.workspace_bytes > 0 && (workspace == nullptr || long(workspace) % 256 != 0))) {
    return kInvalid;
  }
  if (setting("refuse", 0)) return kUnsupported;
  job.workspace = job.workspace_bytes > 0 ? (char*)workspace : nullptr;
  const bool wide = DESC(COMPUTE_TYPE) == CUBLAS_COMPUTE_64F;
  job.alpha = wide ? *(const double*)alpha : *(const float*)alpha;
  job.beta = wide ? *(const double*)beta : *(const float*)beta;
  if (DESC(EPILOGUE) & CUBLASLT_EPILOGUE_RELU) job.activation = 'r';
  if (DESC(EPILOGUE) & CUBLASLT_EPILOGUE_GELU) job.activation = 'g';
  if (DESC(EPILOGUE) & CUBLASLT_EPILOGUE_BIAS) {
    if (!DESC(BIAS_POINTER)) return kInvalid;
    const Type type = DESC(BIAS_DATA_TYPE) < 0 ? job.d.type : kTypes.at(DESC(BIAS_DATA_TYPE));
    job.bias = {(void*)DESC(BIAS_POINTER), type, 0, 1, 0};
  }
  if (it.is_float8()) {
    const auto vector = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    job.a_scale = {(void*)DESC(A_SCALE_POINTER), Type::f32, 0, DESC(A_SCALE_MODE) == vector, 0};
    job.b_scale = {(void*)DESC(B_SCALE_POINTER), Type::f32, 0, 0, DESC(B_SCALE_MODE) == vector};
  }
  if (FIELD(TILE_ID) == setting("faulty_tile", -1) && it.n() == setting("faulty_rows", it.n()) &&
      FIELD(CLUSTER_SHAPE_ID) == setting("faulty_cluster", FIELD(CLUSTER_SHAPE_ID))) {
    job.fault = setting("fault", none);
  }
  if (FIELD(ID) == tiled_id() && (long(A) | long(B) | long(D) | long(job.bias.data)) % 16 != 0) {
    job.fault = illegal_access;
  }
  // Each part takes whole steps of 64, and a short rest is left to none.
  if (const long parts = FIELD(SPLITK_NUM);
      FIELD(ID) == kDropsTerms && job.k / 64 % parts == 0 && job.k % 64 < parts) {
    job.k -= job.k % 64;
  }
  if (const long bytes = setting("kept_per_launch", 0)) new std::vector<char>(bytes, 1);
  spend_on_host("cublaslt_host_ns", 10000);
  enqueue(stream, job, it.slowness(config));
  return kOk;
}
}
