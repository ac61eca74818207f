// The hook: PyTorch's kernels for mm, addmm, bmm and baddbmm, below autograd and autocast.
//
// A call that is fully understood, and has a winner, runs on it. Every other call goes unchanged to
// the kernel that was there before, which also raises all errors. Only this file and hook/ include
// torch's headers, and they are compiled on the user's machine, against their torch.
#include "hook/cpu.h"
#ifdef GT_CUDA
#include "hook/cuda.h"
#endif

namespace gt {
namespace {

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

template <class Device>
void install() {
  Silence silence;  // PyTorch warns of every override
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  // Never removed: changing the dispatcher is not safe while another thread is in a call.
  Device::install(*new torch::Library(torch::Library::IMPL, "aten", Device::kKey, "gemm-tuned", 0));
}

}  // namespace
}  // namespace gt

// Turns the hook on, or with null off. Returns an error message, or null.
extern "C" [[gnu::visibility("default")]] const char* gemm_tuned_activate(const gt::Api* api) {
  static const std::string error = []() -> std::string {
    try {
      gt::install<gt::Cpu>();
#ifdef GT_CUDA
      gt::install<gt::Cuda>();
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
