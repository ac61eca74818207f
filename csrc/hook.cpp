// The hook: it stands in for some of PyTorch's kernels, below autograd and autocast. Each operator
// has an adapter in a folder under hook/, and a line here for each device.
//
// A call that is fully understood, and has a winner, runs on it. Every other call goes unchanged to
// the kernel that was there before, which also raises all errors. Only this file and hook/ include
// torch's headers, and they are compiled on the user's machine, against their torch.
#include "hook/attention/cpu.h"
#include "hook/conv/cpu.h"
#include "hook/gemm/activation.h"
#include "hook/gemm/quantized.h"
#include "hook/gemm/vectors.h"
#ifdef GT_CUDA
#include "hook/gemm/cuda.h"
#endif

namespace gt {
namespace {

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

template <class Adapter>
void install() {
  Silence silence;  // PyTorch warns of every override
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  // Never removed: that would free a kernel that another thread may be in. Adding is safe while
  // others call, as after a build in the background: the stock kernel stays registered, and both
  // are plain functions, so a caller that sees half of the new entry still runs one of the two.
  Adapter::install(
      *new torch::Library(torch::Library::IMPL, "aten", Adapter::kKey, "gemm-tuned", 0));
}

}  // namespace
}  // namespace gt

// Turns the hook on, or with null off. Returns an error message, or null.
extern "C" [[gnu::visibility("default")]] const char* gemm_tuned_activate(const gt::Api* api) {
  static const std::string error = []() -> std::string {
    try {
      gt::install<gt::CpuGemm>();
      gt::install<gt::CpuActivation>();
      gt::install<gt::CpuMv>();
      gt::install<gt::CpuQuantized>();
      gt::install<gt::CpuAttention>();
      gt::install<gt::CpuConv>();
#ifdef GT_CUDA
      gt::install<gt::CudaGemm>();
#endif
      return "";
    } catch (const std::exception& failure) {
      return failure.what();
    }
  }();
  if (!error.empty()) return error.c_str();
  gt::active = api;
  return nullptr;
}
