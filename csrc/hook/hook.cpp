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
#include "hook/operator_times.h"
#include "hook/uncovered.h"
#ifdef GT_CUDA
#include "hook/gemm/cuda.h"
#endif

namespace gt {
namespace {

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// Those that have not been left out.
Overloads& overloads() {
  static Overloads& all = *[] {
    auto* listed = new Overloads;
    CpuGemm::list(*listed);
    CpuActivation::list(*listed);
    CpuMv::list(*listed);
    CpuQuantized::list(*listed);
    CpuAttention::list(*listed);
    CpuConv::list(*listed);
#ifdef GT_CUDA
    CudaGemm::list(*listed);
#endif
    return listed;
  }();
  return all;
}

// Returns an error message, or an empty one.
template <class Register>
std::string quietly(const Register& register_kernels) {
  Silence silence;  // PyTorch warns of every override
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  try {
    register_kernels();
    return "";
  } catch (const std::exception& failure) {
    return failure.what();
  }
}

std::vector<std::string> left_out;

}  // namespace
}  // namespace gt

#define GT_EXPORT extern "C" [[gnu::visibility("default")]]

// The name of a hooked overload, as in "mm.out", or null after the last.
GT_EXPORT const char* gemm_tuned_overload(int index, bool on_gpu) {
  for (const auto& overload : gt::overloads()) {
    if ((overload.device != c10::DispatchKey::CPU) == on_gpu && index-- == 0) {
      return overload.name.c_str();
    }
  }
  return nullptr;
}

// Leaves an overload on the CPU to PyTorch. It has to come before the hook is first turned on.
GT_EXPORT void gemm_tuned_leave_out(const char* name) {
  const auto is_named = [&](const gt::Overload& overload) {
    return overload.device == c10::DispatchKey::CPU && overload.name == name;
  };
  if (std::erase_if(gt::overloads(), is_named) > 0) gt::left_out.emplace_back(name);
}

// Counts the time in operators that we do not cover, from nothing. It has to come before the hook
// is turned on.
GT_EXPORT void gemm_tuned_time_operators() {
  for (auto& sum : gt::OperatorTimes::sums) sum.calls = sum.nanoseconds = 0;
  gt::OperatorTimes::start();
}

// Tells of each that has been called.
GT_EXPORT void gemm_tuned_operator_times(void (*tell)(const char*, std::int64_t, std::int64_t)) {
  for (const auto& sum : gt::OperatorTimes::sums) {
    if (sum.calls > 0) tell(sum.name.load()->c_str(), sum.calls, sum.nanoseconds);
  }
}

// Turns the hook on, or with null off. Returns an error message, or null.
GT_EXPORT const char* gemm_tuned_activate(const gt::Api* api) {
  static const std::string error = gt::quietly([] {
    for (const auto& overload : gt::overloads()) overload.install(overload.name);
  });
  if (!error.empty()) return error.c_str();
  if (api != nullptr && api->is_reproducible()) {
    static const std::string counting_error =
        gt::quietly([] { gt::count_uncovered(gt::left_out); });
    if (!counting_error.empty()) return counting_error.c_str();
  }
  gt::active = gt::OperatorTimes::in_place_of(api);
  return nullptr;
}
