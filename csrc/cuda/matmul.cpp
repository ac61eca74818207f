#include "cuda/matmul.h"

#include <algorithm>

#include "cuda/library.h"

namespace gt::cuda {
namespace {

constexpr int kMostIds = 256;

int type_of(DType dtype) {
  return std::array{kFloat32, kBFloat16, kFloat16, kFloat64, kE4M3, kE5M2}.at(
      static_cast<int>(dtype));
}

// The attribute's type is always spelled out, since cuBLASLt checks its size.
template <class Value, class Descriptor>
void set(Status (*setter)(Descriptor, int, const void*, std::size_t), Descriptor descriptor,
         int attribute, std::common_type_t<Value> value) {
  require(setter(descriptor, attribute, &value, sizeof value), "describing the multiply");
}

template <class Value>
Value capability(const Algo& algo, int attribute) {
  Value value{};
  std::size_t written = 0;
  return lt().capability(&algo, attribute, &value, sizeof value, &written) == kSuccess ? value : 0;
}

// An algorithm without a list takes 0.
std::vector<std::uint32_t> capability_list(const Algo& algo, int attribute) {
  std::size_t bytes = 0;
  if (lt().capability(&algo, attribute, nullptr, 0, &bytes) != kSuccess || bytes == 0) return {0};
  std::vector<std::uint32_t> values(bytes / sizeof(std::uint32_t));
  if (lt().capability(&algo, attribute, values.data(), bytes, &bytes) != kSuccess) return {0};
  return values;
}

}  // namespace

Matmul::Matmul(const Gemm& gemm, const Options& options, const Pointers& pointers)
    : options_(options),
      left_(describe(gemm, gemm.gpu.b_dtype, gemm.b, gemm.k, gemm.n)),
      right_(describe(gemm, gemm.dtype, gemm.a, gemm.m, gemm.k)),
      out_(describe(gemm, gemm.gpu.out_dtype, gemm.d, gemm.m, gemm.n)),
      handle_(handle_for(options.device)),
      dtype_(gemm.dtype),
      k_(gemm.k),
      compute_type_(gemm.gpu.tf32 ? kComputeTf32 : kCompute32),
      scale_type_(type_of(accumulator_of(gemm.dtype))),
      biased_(gemm.has_bias()),
      scaled_(gemm.gpu.scaling != Scaling::none) {
  if (out_.transposed) throw Refusal("the output is not by rows");
  if (gemm.dtype == DType::float64) compute_type_ = kCompute64;
  describe_operation(gemm);
  require(point_at(pointers), "describing the multiply");
}

Matmul::Operand Matmul::describe(const Gemm& gemm, DType dtype, const View& view, Index rows,
                                 Index cols) {
  Operand operand;
  operand.type = type_of(dtype);
  const Lines lines = lines_of(view, rows, cols);
  if (lines.have_gaps) throw Refusal("an operand has gaps in its lines");
  operand.transposed = !lines.are_rows;
  const Index between = gemm.batch > 1 ? view.batch : 0;
  operand.alignment = alignment_of(gemm.gpu.alignment | (lines.stride | between) * size_of(dtype));

  Layout layout = nullptr;
  require(lt().create_layout(&layout, operand.type, lines.length, lines.count, lines.stride),
          "describing an operand");
  operand.layout = {layout, lt().destroy_layout};
  if (gemm.batch > 1) {
    set<std::int32_t>(lt().set_layout, layout, kBatchCount, gemm.batch);
    set<std::int64_t>(lt().set_layout, layout, kBatchStride, between);
  }
  return operand;
}

void Matmul::describe_operation(const Gemm& gemm) {
  Operation operation = nullptr;
  require(lt().create_operation(&operation, compute_type_, scale_type_), "describing the multiply");
  operation_ = {operation, lt().destroy_operation};
  const auto setter = lt().set_operation;
  set<std::int32_t>(setter, operation, kTransposeA, left_.transposed ? kTransposed : kPlain);
  set<std::int32_t>(setter, operation, kTransposeB, right_.transposed ? kTransposed : kPlain);
  const int activation = std::array{0, kRelu, kGelu}.at(static_cast<int>(options_.activation));
  const int epilogue = activation | (biased_ ? kBias : 0);
  set<std::uint32_t>(setter, operation, kEpilogue, epilogue == 0 ? kNoEpilogue : epilogue);
  if (!scaled_) return;
  set<std::int8_t>(setter, operation, kFastAccumulation, options_.fast_accumulation ? 1 : 0);
  if (biased_) set<std::int32_t>(setter, operation, kBiasType, type_of(gemm.bias_dtype()));
  if (gemm.gpu.scaling == Scaling::row) {
    set<std::int32_t>(setter, operation, kScaleModeA, kScaleVector);
    set<std::int32_t>(setter, operation, kScaleModeB, kScaleVector);
  }
}

Status Matmul::point_at(const Pointers& pointers) {
  Status status = kSuccess;
  const auto point = [&](int attribute, const void* pointer) {
    if (status != kSuccess) return;
    status = lt().set_operation(operation_.get(), attribute, static_cast<const void*>(&pointer),
                                sizeof pointer);
  };
  if (biased_) point(kBiasPointer, pointers.bias);
  if (scaled_) {
    point(kScaleA, pointers.b_scale);
    point(kScaleB, pointers.a_scale);
  }
  return status;
}

std::vector<Config> Matmul::heuristic(int count) const {
  Preference preference = nullptr;
  require(lt().create_preference(&preference), "asking the heuristic");
  const Owned<Preference> owned(preference, lt().destroy_preference);
  const auto setter = lt().set_preference;
  set<std::uint64_t>(setter, preference, kMostWorkspace, options_.workspace_bytes);
  set<std::uint32_t>(setter, preference, kReductionsAllowed, options_.reductions);
  set<std::uint32_t>(setter, preference, kAlignedA, left_.alignment);
  set<std::uint32_t>(setter, preference, kAlignedB, right_.alignment);
  set<std::uint32_t>(setter, preference, kAlignedC, out_.alignment);
  set<std::uint32_t>(setter, preference, kAlignedD, out_.alignment);

  std::vector<Estimate> estimates(count);
  int found = 0;
  const Status status = lt().heuristic(handle_, operation_.get(), left_.layout.get(),
                                       right_.layout.get(), out_.layout.get(), out_.layout.get(),
                                       preference, count, estimates.data(), &found);
  std::vector<Config> configs;
  for (int place = 0; status == kSuccess && place < found; ++place) {
    if (estimates[place].state != kSuccess) continue;
    if (const auto config = config_of(estimates[place].algo)) configs.push_back(*config);
  }
  return configs;
}

std::vector<int> Matmul::ids() const {
  std::vector<int> all(kMostIds);
  int found = 0;
  const Status status = lt().ids(handle_, compute_type_, scale_type_, left_.type, right_.type,
                                 out_.type, out_.type, kMostIds, all.data(), &found);
  all.resize(status == kSuccess ? found : 0);
  return all;
}

std::optional<Algo> Matmul::start(int id) const {
  Algo algo{};
  const Status status = lt().init(handle_, compute_type_, scale_type_, left_.type, right_.type,
                                  out_.type, out_.type, id, &algo);
  return status == kSuccess ? std::optional(algo) : std::nullopt;
}

Capabilities Matmul::capabilities(int id) const {
  const auto algo = start(id);
  if (!algo) return {};
  const bool splits = capability<std::int32_t>(*algo, kCanSplit) != 0;
  return {capability_list(*algo, kTiles), capability_list(*algo, kStages),
          splits ? capability<std::uint32_t>(*algo, kCanReduce) & options_.reductions : 0,
          capability<std::uint32_t>(*algo, kCanSwizzle) != 0,
          capability<std::int32_t>(*algo, kLastCustom)};
}

// cuBLASLt's own check sees no addresses, and a misaligned launch can cost the process its context.
bool Matmul::is_aligned_for(const Algo& algo) const {
  const auto fits = [&](const Operand& operand, int attribute) {
    return operand.alignment == kFullAlignment ||
           capability<std::uint32_t>(algo, attribute) <= operand.alignment;
  };
  return fits(left_, kNeedsAlignedA) && fits(right_, kNeedsAlignedB) &&
         fits(out_, kNeedsAlignedC) && fits(out_, kNeedsAlignedD);
}

std::optional<Estimate> Matmul::prepare(const Config& config) const {
  if ((config[kReduction] & ~std::int64_t{options_.reductions}) != 0) return std::nullopt;
  if (options_.reductions == 0 && splits_k(config)) return std::nullopt;
  if (drops_terms(config, dtype_, k_)) return std::nullopt;
  auto algo = start(static_cast<int>(config[kId]));
  if (!algo || !configure(*algo, config) || !is_aligned_for(*algo)) return std::nullopt;
  Estimate estimate{};
  const Status status =
      lt().check(handle_, operation_.get(), left_.layout.get(), right_.layout.get(),
                 out_.layout.get(), out_.layout.get(), &*algo, &estimate);
  if (status != kSuccess || estimate.state != kSuccess ||
      estimate.workspace_bytes > options_.workspace_bytes) {
    return std::nullopt;
  }
  estimate.algo = *algo;  // the check leaves this field alone
  return estimate;
}

Status Matmul::launch(const Estimate& prepared, const Pointers& pointers, double alpha, double beta,
                      void* workspace, Stream stream) {
  if (const Status status = point_at(pointers); status != kSuccess) return status;
  const auto run = [&](auto type) {
    const auto times = static_cast<decltype(type)>(alpha);
    const auto plus = static_cast<decltype(type)>(beta);
    return lt().matmul(handle_, operation_.get(), &times, pointers.b, left_.layout.get(),
                       pointers.a, right_.layout.get(), &plus, pointers.d, out_.layout.get(),
                       pointers.d, out_.layout.get(), &prepared.algo, workspace,
                       prepared.workspace_bytes, stream);
  };
  return scale_type_ == kFloat64 ? run(double{}) : run(float{});
}

}  // namespace gt::cuda
