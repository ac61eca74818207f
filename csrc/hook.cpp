// The hook: PyTorch's CPU kernels for mm, addmm, bmm and baddbmm, below autograd and autocast.
//
// A call that is fully understood, and has a winner, runs on it. Every other call goes unchanged to
// the kernel that was there before, which also raises all errors. This is the only file that
// includes torch's headers, and it is compiled on the user's machine, against their torch.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <optional>

#include "routing/api.h"

namespace gt {
namespace {

using at::Scalar;
using at::Tensor;

std::atomic<const Api*> active{nullptr};
// PyTorch runs some batches as a loop of addmm, maybe in parallel, which is all one call to us.
thread_local bool inside = false;

// out = beta * addend + alpha * a @ b, on tensors of `dims` dimensions.
struct Call {
  int dims;
  const Tensor& a;
  const Tensor& b;
  const Tensor* out = nullptr;
  const Tensor* addend = nullptr;
  const Scalar* beta = nullptr;
  const Scalar* alpha = nullptr;
};

std::optional<DType> dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return DType::float32;
    case at::kBFloat16:
      return DType::bfloat16;
    case at::kHalf:
      return DType::float16;
    case at::kDouble:
      return DType::float64;
    default:
      return std::nullopt;
  }
}

// Whether the tensor is nothing but its elements in host memory.
template <class T>
bool is_plain(const T& tensor) {
  constexpr c10::DispatchKeySet kSpecial{c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor,
                                         c10::DispatchKey::Python, c10::DispatchKey::Functionalize};
  if constexpr (requires { tensor.has_names(); }) {
    if (tensor.has_names()) return false;
  }
  return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.key_set().has_any(kSpecial) && tensor.has_storage() &&
         tensor.storage().nbytes() > 0;
}

// The tensor as [batch, rows, cols], if it has that shape or, with `broadcast`, expands to it.
bool view_as(const Tensor& tensor, int dims, std::array<Index, 3> shape, bool broadcast,
             View& view) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  const int given = static_cast<int>(sizes.size());
  const auto fits = [&](int place, Index& stride) {
    const int axis = given - 3 + place;
    const bool spans = axis >= 0 && sizes[axis] == shape[place];
    stride = spans ? strides[axis] : 0;
    return spans || axis < 0 || (broadcast && sizes[axis] == 1);
  };
  return (given == dims || (given < dims && broadcast)) && fits(0, view.batch) &&
         fits(1, view.row) && fits(2, view.col);
}

// PyTorch refuses a scalar that overflows the tensors' type, so the limit is float16's.
bool read_scalar(const Scalar* scalar, double& value) {
  if (scalar->isComplex() || scalar->isSymbolic()) return false;
  value = scalar->toDouble();
  return std::abs(value) <= 65504 && (value == 0 || std::abs(value) > 1e-30);
}

// Fills in everything but the addresses, or says why the call is not ours.
[[gnu::flatten]] std::optional<Bypass> describe(const Call& call, Gemm& gemm) {
  for (const Tensor* tensor : {&call.a, &call.b, call.addend, call.out}) {
    if (tensor == nullptr) continue;
    if (!tensor->defined() || tensor->numel() == 0) return Bypass::shape;
    if (tensor->scalar_type() != call.a.scalar_type()) return Bypass::dtype;
    if (!is_plain(*tensor)) return Bypass::layout;
  }
  const auto dtype = dtype_of(call.a);
  if (!dtype) return Bypass::dtype;
  const int dims = call.dims;
  if (call.a.dim() != dims || call.b.dim() != dims) return Bypass::shape;
  const auto sizes = call.a.sizes();
  const Index batch = dims == 3 ? sizes[0] : 1;
  const Index m = sizes[dims - 2];
  const Index k = sizes[dims - 1];
  const Index n = call.b.sizes()[dims - 1];
  if (std::max({batch, m, n, k}) > Index{1} << 30) return Bypass::shape;
  gemm = {*dtype, batch, m, n, k, {}, {}, {}, {nullptr, m * n, n, 1}};
  if (!view_as(call.a, dims, {batch, m, k}, false, gemm.a) ||
      !view_as(call.b, dims, {batch, k, n}, false, gemm.b) ||
      (call.out != nullptr && !view_as(*call.out, dims, {batch, m, n}, false, gemm.d))) {
    return Bypass::shape;
  }
  if (call.out != nullptr && !call.out->is_non_overlapping_and_dense() && batch > 1 &&
      gemm.d.batch < gemm.d.extent(1, m, n)) {
    return Bypass::overlap;
  }
  if (call.addend == nullptr) return std::nullopt;
  if (!view_as(*call.addend, dims, {batch, m, n}, true, gemm.c)) return Bypass::shape;
  if (!read_scalar(call.alpha, gemm.alpha) || !read_scalar(call.beta, gemm.beta) ||
      gemm.alpha == 0) {
    return Bypass::scalars;
  }
  // Tuning adds an addend that runs along the output's rows; another would be far slower.
  if (gemm.beta != 0 && n > 1 && gemm.c.col != 1) return Bypass::layout;
  return std::nullopt;
}

// Fills in the addresses. False if the output shares memory with anything but the addend itself.
bool locate(const Call& call, const Tensor& out, Gemm& gemm) {
  gemm.d.data = out.mutable_data_ptr();
  const auto apart = [&](const Tensor& tensor, View& view, Index rows, Index cols) {
    view.data = const_cast<void*>(tensor.const_data_ptr());
    const auto* in = static_cast<const char*>(view.data);
    const auto* to = static_cast<const char*>(gemm.d.data);
    const Index size = size_of(gemm.dtype);
    return in + view.extent(gemm.batch, rows, cols) * size <= to ||
           to + gemm.d.extent(gemm.batch, gemm.m, gemm.n) * size <= in;
  };
  if (!apart(call.a, gemm.a, gemm.m, gemm.k) || !apart(call.b, gemm.b, gemm.k, gemm.n))
    return false;
  return call.addend == nullptr || apart(*call.addend, gemm.c, gemm.m, gemm.n) ||
         (gemm.c.data == gemm.d.data && call.addend->sizes() == out.sizes() &&
          call.addend->strides() == out.strides());
}

Mode mode_for(DType dtype, const at::Context& context) {
  Mode mode{at::get_num_threads(), 0, context.userEnabledMkldnn()};
  if (dtype == DType::float32) {
    const auto precision =
        context.float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
    if (precision == at::Float32Precision::TF32) mode.precision = 1;
    if (precision == at::Float32Precision::BF16) mode.precision = 2;
  }
  return mode;
}

// `previous` runs the kernel that was there before.
template <class Previous>
Tensor intercept(const Call& call, const Previous& previous) {
  const Api* api = active.load(std::memory_order_acquire);
  if (api == nullptr || inside || at::in_parallel_region()) return previous();
  inside = true;
  const auto leave = c10::make_scope_exit([flag = &inside] { *flag = false; });
  Gemm gemm;
  if (const auto reason = describe(call, gemm)) {
    api->bypassed(*reason);
    return previous();
  }
  const at::Context& context = at::globalContext();
  const Mode mode = mode_for(gemm.dtype, context);
  const Route route = api->find(gemm, mode, context.deterministicAlgorithms());
  if (route.tuned) {
    const std::array<Index, 3> shape{gemm.batch, gemm.m, gemm.n};
    Tensor out = call.out != nullptr
                     ? *call.out
                     : Tensor(at::detail::empty_cpu(at::IntArrayRef(shape).slice(3 - call.dims),
                                                    call.a.scalar_type()));
    if (!locate(call, out, gemm)) {
      api->bypassed(Bypass::overlap);
    } else if (api->run(route, gemm, mode.threads)) {
      return out;
    }
  }
  const int weight = route.tuned || route.slot == nullptr ? 0 : api->count_default(route, gemm);
  if (weight == 0) return previous();
  const auto start = std::chrono::steady_clock::now();
  Tensor out = previous();
  const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
  api->time_default(route, weight * spent.count());
  return out;
}

// One operator. kStock is PyTorch's own kernel, and its arguments are the operator's.
template <auto kStock, int kDims, class Signature = decltype(kStock)>
struct Override;

template <auto kStock, int kDims, class Return, class... Arguments>
struct Override<kStock, kDims, Return (*)(Arguments...)> {
  // Someone else's override, if one was there. PyTorch's own kernel is called directly.
  static inline const c10::SafeKernelFunction* theirs = nullptr;

  static Tensor previous(Arguments... arguments) {
    if (theirs == nullptr) return kStock(arguments...);
    torch::jit::Stack stack{c10::IValue(arguments)...};
    try {
      theirs->callBoxed(theirs->opHandle(), c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    } catch (const c10::Error& error) {
      // Its owner has since removed it, which only the message tells.
      if (error.msg().find("has been invalidated") == std::string::npos) throw;
      return kStock(arguments...);
    }
    return stack.back().toTensor();
  }

  static Return kernel(Arguments... arguments) {
    const std::tuple<Arguments...> given{arguments...};
    const auto before = [&] { return previous(arguments...); };
    constexpr bool kWrites = std::is_reference_v<Return>;
    constexpr bool kInPlace =
        std::is_same_v<std::tuple_element_t<0, std::tuple<Arguments...>>, Tensor&>;
    constexpr int kFirst = sizeof...(Arguments) > 3 ? 1 : 0;  // after the addend
    Call call{kDims, std::get<kFirst>(given), std::get<kFirst + 1>(given)};
    if constexpr (kFirst == 1) {
      call.addend = &std::get<0>(given);
      call.beta = &std::get<3>(given);
      call.alpha = &std::get<4>(given);
    }
    if constexpr (kWrites) {
      Tensor& out = std::get<kInPlace ? 0 : sizeof...(Arguments) - 1>(given);
      call.out = &out;
      intercept(call, before);
      return out;
    } else {
      return intercept(call, before);
    }
  }

  static void install(torch::Library& library, const std::string& name, const char* overload) {
    const auto handle =
        c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), overload);
    auto found = handle.getComputedKernelForDispatchKey(c10::DispatchKey::CPU);
    if (found.debug().find("RegisterCPU") == std::string::npos) {
      theirs = new c10::SafeKernelFunction(std::move(found));
    }
    library.impl((*overload == '\0' ? name : name + "." + overload).c_str(), TORCH_FN(kernel));
  }
};

using Product = Tensor (*)(const Tensor&, const Tensor&);
using Sum = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const Scalar&, const Scalar&);

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void install() {
  Silence silence;  // PyTorch warns of every override
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  // Never removed: changing the dispatcher is not safe while another thread is in a call.
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, "gemm-tuned", 0);
  Override<static_cast<Product>(at::cpu::mm), 2>::install(library, "mm", "");
  Override<at::cpu::mm_outf, 2>::install(library, "mm", "out");
  Override<static_cast<Product>(at::cpu::bmm), 3>::install(library, "bmm", "");
  Override<at::cpu::bmm_outf, 3>::install(library, "bmm", "out");
  Override<static_cast<Sum>(at::cpu::addmm), 2>::install(library, "addmm", "");
  Override<at::cpu::addmm_outf, 2>::install(library, "addmm", "out");
  Override<at::cpu::addmm_, 2>::install(library, "addmm_", "");
  Override<static_cast<Sum>(at::cpu::baddbmm), 3>::install(library, "baddbmm", "");
  Override<at::cpu::baddbmm_outf, 3>::install(library, "baddbmm", "out");
  Override<at::cpu::baddbmm_, 3>::install(library, "baddbmm_", "");
}

}  // namespace
}  // namespace gt

// Turns the hook on, or with null off. Returns an error message, or null.
extern "C" [[gnu::visibility("default")]] const char* gemm_tuned_activate(const gt::Api* api) {
  static const std::string error = []() -> std::string {
    try {
      gt::install();
      return "";
    } catch (const std::exception& failure) {
      return failure.what();
    }
  }();
  if (!error.empty()) return error.c_str();
  gt::active = api;
  return nullptr;
}
