#include "cuda/kernel.h"

#include <algorithm>

#include "cuda/library.h"

namespace gt::cuda {
namespace {

constexpr Index kMostSharedBytes = Index{48} << 10;
constexpr Index kMostBlocksDown = 65535;
constexpr Index kThreadsToFillGpu = Index{1} << 17;

using Bases = std::array<const void*, kAbsent + 1>;

Bases bases_of(const Pointers& of, const void* temporary) {
  return {of.a, of.b, of.bias, of.d, of.a_scale, of.b_scale, temporary, nullptr};
}

char* address(const Bases& bases, const Operand& operand) {
  if (operand.base == kAbsent) return nullptr;
  return static_cast<char*>(const_cast<void*>(bases[operand.base])) + operand.offset;
}

Pointers pointers_of(const Bases& bases, const Product& of) {
  return {address(bases, of.a), address(bases, of.b),       address(bases, of.bias),
          address(bases, of.d), address(bases, of.a_scale), address(bases, of.b_scale)};
}

// cuBLASLt only looks at how the addresses are aligned, so any such addresses will do.
Matmul describe(const Product& product, const Gemm& whole, const Options& options) {
  const auto& [batch, a, b, d, bias, a_scale, b_scale, accumulates] = product;
  Gemm gemm{{a.dtype}, batch, d.rows, d.cols, a.cols, a.strides, b.strides, {}, d.strides};
  gemm.beta = bias.base == kAbsent ? 0 : 1;
  gemm.gpu = {b.dtype, d.dtype, whole.gpu.scaling, whole.gpu.tf32};
  gemm.gpu.alignment = std::min({a.address_alignment(), b.address_alignment(),
                                 d.address_alignment(), bias.address_alignment()});
  alignas(kTemporaryAlignment) static char somewhere[kTemporaryAlignment];
  char* const like = somewhere + gemm.gpu.alignment % kFullAlignment;
  return {gemm, options, {like, like, like, like, somewhere, somewhere}};
}

Plan plan_or_refuse(const Gemm& gemm, const Steps& steps, const Options& options,
                    const Pointers& pointers) {
  if (steps.parts > 1 && options.reductions == 0) throw Refusal("k may not be split");
  auto plan = plan_for(gemm, steps, misaligned_in(gemm, pointers));
  if (!plan) throw Refusal("its steps do not suit the problem, or take too much memory");
  return std::move(*plan);
}

device::Type type_of(const Operand& operand) { return static_cast<device::Type>(operand.dtype); }
Index bytes(const Operand& operand, Index elements) { return elements * size_of(operand.dtype); }

}  // namespace

Misaligned misaligned_in(const Gemm& gemm, const Pointers& pointers) {
  Misaligned found;
  const Bases bases = bases_of(pointers, nullptr);
  for (const Base base : {kA, kB, kBiasVector, kD}) {
    found[base] = reinterpret_cast<std::uintptr_t>(bases[base]) % kFullAlignment != 0 &&
                  (base != kBiasVector || gemm.has_bias());
  }
  return found;
}

Matmul matmul_within(const Gemm& gemm, const Steps& steps, const Options& options,
                     const Pointers& pointers) {
  return describe(plan_or_refuse(gemm, steps, options, pointers).first_product(), gemm, options);
}

struct Kernel::Call {
  Bases bases;
  double alpha;
  double beta;
  void* workspace;
  Stream stream;

  [[nodiscard]] device::Output output(const Operand& d, const Operand& bias, bool adds) const {
    return {address(bases, d),
            address(bases, bias),
            d.strides.batch,
            d.strides.row,
            adds ? static_cast<float>(beta) : 0,
            type_of(d),
            type_of(bias)};
  }
};

Kernel::Kernel(const Gemm& gemm, const Recipe& recipe, const Options& options,
               const Pointers& pointers, const Code* code)
    : gemm_(gemm),
      options_(options),
      code_(code),
      plan_(plan_or_refuse(gemm, recipe.steps, options, pointers)) {
  for (const Step& step : plan_.steps) {
    if (const auto* product = std::get_if<Product>(&step)) {
      const auto by = [this, product](const auto& multiply) { return prepare(*product, multiply); };
      ready_.push_back(std::visit(by, recipe.multiply));
    } else {
      ready_.push_back({entry(std::holds_alternative<Sum>(step) ? "sum" : "copy")});
    }
  }
}

Entry Kernel::entry(const std::string& name) const {
  if (code_ == nullptr) throw Refusal("our own code is not compiled");
  return code_->entry(name, options_.device);
}

Kernel::Ready Kernel::prepare(const Product& product, const Config& config) {
  Matmul& matmul = matmuls_.emplace_back(describe(product, gemm_, options_));
  const auto estimate = matmul.prepare(config);
  if (!estimate) throw Refusal("cuBLASLt or the settings rule it out");
  workspace_bytes_ = std::max<Index>(workspace_bytes_, estimate->workspace_bytes);
  return {{}, &matmul, *estimate};
}

Kernel::Ready Kernel::prepare(const Product& product, const Thin& thin) const {
  const Operand& a = product.a;
  const Operand& b = product.b;
  const Index length = bytes(a, a.cols);
  const bool compiled = size_of(a.dtype) <= 2 && a.dtype == gemm_.dtype &&
                        b.dtype == gemm_.gpu.b_dtype && code_ != nullptr &&
                        code_->capability() >= (size_of(a.dtype) == 1 ? 89 : 80);
  const bool laid_out = a.is_by_rows() && b.transposed().is_by_rows() &&
                        a.is_aligned(product.batch) && b.is_aligned(product.batch) &&
                        length % kFullAlignment == 0;
  if (!compiled || !laid_out || a.rows > thin.rows || std::max(length, b.cols) > Index{1} << 30 ||
      product.batch > kMostBlocksDown || options_.reductions == 0 ||
      options_.activation != Activation::none) {
    throw Refusal("the thin kernel does not suit the problem");
  }
  Entry found = entry("thin_" + std::to_string(thin.rows) + "x" + std::to_string(thin.columns) +
                      "_" + std::to_string(thin.loads));
  const Index shared = Index{thin.warps} * thin.rows * (thin.columns + device::kSkew) * 4;
  if (thin.warps < 1 || thin.warps > device::kMostWarps || shared > kMostSharedBytes) {
    throw Refusal("a block cannot have that many warps");
  }
  found.blocks = {static_cast<unsigned>(ceil_div(b.cols, thin.columns)),
                  static_cast<unsigned>(product.batch)};
  found.threads = 32 * thin.warps;
  found.shared_bytes = shared;
  return {found};
}

void Kernel::launch(const Pointers& pointers, double alpha, double beta, void* temporary,
                    Stream stream) {
  if (beta != 0 && !can_accumulate()) throw Refusal("it cannot add to the output");
  const Call call{bases_of(pointers, temporary), alpha, beta,
                  static_cast<char*>(temporary) + plan_.temporary_bytes, stream};
  for (std::size_t place = 0; place < ready_.size(); ++place) {
    std::visit([&](const auto& step) { this->run(step, ready_[place], call); }, plan_.steps[place]);
  }
}

void Kernel::run(const std::vector<Copy>& copies, const Ready& ready, const Call& call) {
  device::Copies job{};
  device::Copy* next = job.each;
  unsigned blocks = 0;
  for (const auto& [from, to, batch, only_to_accumulate] : copies) {
    if (only_to_accumulate && call.beta == 0) continue;
    const Index length = bytes(to, to.cols);
    const Index pieces = ceil_div(length, device::kPieceBytes) + (to.is_aligned(batch) ? 0 : 1);
    blocks +=
        ceil_div(batch * to.rows * pieces, Index{device::kThreads} * device::kPiecesPerThread);
    *next++ = {address(call.bases, from),
               address(call.bases, to),
               bytes(from, from.strides.batch),
               bytes(from, from.strides.row),
               bytes(to, to.strides.batch),
               bytes(to, to.strides.row),
               static_cast<unsigned>(batch),
               static_cast<unsigned>(from.rows),
               static_cast<unsigned>(to.rows),
               static_cast<int>(bytes(from, from.cols)),
               static_cast<int>(length),
               static_cast<unsigned>(pieces),
               blocks};
  }
  if (blocks == 0) return;
  Entry entry = ready.entry;
  entry.blocks[0] = blocks;
  entry.threads = device::kThreads;
  entry.launch(&job, call.stream);
}

void Kernel::run(const Sum& sum, const Ready& ready, const Call& call) {
  const Index elements = sum.batch * sum.d.rows * sum.d.cols;
  unsigned sharers = 1;
  while (sharers < 32 && sharers < sum.count / 2 && sharers * elements < kThreadsToFillGpu) {
    sharers *= 2;
  }
  const View& strides = sum.parts.strides;
  const device::Sum job{reinterpret_cast<const float*>(address(call.bases, sum.parts)),
                        strides.batch,
                        strides.batch,
                        strides.row,
                        strides.col,
                        static_cast<unsigned>(sum.count),
                        static_cast<unsigned>(sum.batch),
                        static_cast<unsigned>(sum.d.rows),
                        static_cast<unsigned>(sum.d.cols),
                        sharers,
                        call.output(sum.d, sum.bias, true)};
  Entry entry = ready.entry;
  entry.blocks[0] = ceil_div(elements * sharers, device::kThreads);
  entry.threads = device::kThreads;
  entry.shared_bytes = device::kThreads * sizeof(float);
  entry.launch(&job, call.stream);
}

void Kernel::run(const Product& product, const Ready& ready, const Call& call) const {
  const Pointers at = pointers_of(call.bases, product);
  if (ready.matmul != nullptr) {
    const double beta = product.accumulates ? call.beta : 0;
    require(ready.matmul->launch(ready.estimate, at, call.alpha, beta, call.workspace, call.stream),
            "the launch was refused");
    return;
  }
  const Operand& a = product.a;
  const Operand& b = product.b;
  const device::Thin job{static_cast<const char*>(at.a),
                         static_cast<const char*>(at.b),
                         static_cast<const float*>(at.a_scale),
                         static_cast<const float*>(at.b_scale),
                         bytes(a, a.strides.batch),
                         bytes(a, a.strides.row),
                         bytes(b, b.strides.batch),
                         bytes(b, b.strides.col),
                         static_cast<int>(a.rows),
                         static_cast<int>(b.cols),
                         static_cast<int>(bytes(a, a.cols)),
                         gemm_.gpu.scaling == Scaling::row ? 1 : 0,
                         static_cast<float>(call.alpha),
                         call.output(product.d, product.bias, product.accumulates)};
  ready.entry.launch(&job, call.stream);
}

}  // namespace gt::cuda
