#include "cuda/library.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <new>
#include <stdexcept>

#include "ops/gemm/problem.h"

namespace gt::cuda {
namespace {

std::atomic<const CublasLt*> loaded{nullptr};

class Symbols {
 public:
  explicit Symbols(const std::string& library)
      : handle_(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <class Signature>
  Signature* find(const char* name) const {
    void* const address = dlsym(handle_, name);
    if (address == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Signature*>(address);
  }

 private:
  void* handle_;
};

}  // namespace

#define GT_FIND(ours, theirs, type) symbols.find<type>(#theirs),

const CublasLt& load_cublaslt(const std::string& library) {
  static const CublasLt functions = [&] {
    const Symbols symbols(library);
    return CublasLt{GT_CUBLASLT_FUNCTIONS(GT_FIND)};
  }();
  loaded = &functions;
  return functions;
}

const Driver& driver() {
  static const Driver functions = [] {
    const Symbols symbols("libcuda.so.1");
    return Driver{GT_DRIVER_FUNCTIONS(GT_FIND)};
  }();
  return functions;
}

const CublasLt& lt() {
  const CublasLt* functions = loaded.load(std::memory_order_acquire);
  if (functions == nullptr) throw std::runtime_error("cuBLASLt has not been loaded");
  return *functions;
}

Handle handle_for(int device) {
  static std::array<std::atomic<Handle>, kMostGpus> handles;
  std::atomic<Handle>& kept = handles.at(device);
  if (kept == nullptr) {
    // Of two threads that meet here, one leaves a handle unused: destroying it would synchronise.
    Handle fresh = nullptr;
    require(lt().create(&fresh), "starting cuBLASLt");
    kept = fresh;
  }
  return kept;
}

void require(Status status, const char* doing) {
  if (status == kSuccess) return;
  if (status == kAllocFailed) throw std::bad_alloc();
  throw Refusal(std::string(doing) + ": " + lt().status_name(status));
}

void require_of_driver(Status status, const char* doing) {
  if (status == kSuccess) return;
  if (status == kOutOfMemory) throw std::bad_alloc();
  throw Refusal(std::string(doing) + ": CUDA error " + std::to_string(status));
}

}  // namespace gt::cuda
