// Stands in for libcuda.so.1, and is the device behind the other stand-ins.
#include "device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "vendor.h"

namespace stand_in {
namespace {

struct Work {
  std::function<void()> run;
  double seconds;
};

struct Graph {
  std::vector<Work> work;
  bool spoiled = false;
};

struct Stream {
  std::deque<std::function<void()>> pending;
  double clock = 0;
  Graph* capture = nullptr;
};

struct Event {
  double seconds;
  std::shared_ptr<bool> passed;
};

struct Function {
  std::string name, options;
  Binder binder;
};

struct Block {
  std::size_t bytes;
  int device;
  bool in_graph;
};

auto& mutex = *new std::recursive_mutex;
auto& streams = *new std::map<void*, Stream>;
auto& blocks = *new std::map<void*, Block>;
std::size_t reserved[8], leaked;
int lasting_error = 0;
double host_clock = 0;
bool only_timing = false;  // nobody will look at the outputs
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local int device = -1;  // no context yet
thread_local void* current[8];

#define LOCKED const std::scoped_lock lock(mutex)

Stream& stream_of(void* handle) {  // each device has a default stream of its own
  return streams[handle != nullptr ? handle : &reserved[std::max(device, 0)]];
}

void add(void* handle, Work work) {
  LOCKED;
  Stream& stream = stream_of(handle);
  if (stream.capture != nullptr) return stream.capture->work.push_back(std::move(work));
  stream.clock += work.seconds;
  stream.pending.push_back(std::move(work.run));
}

void drain(Stream& stream) {
  for (; !stream.pending.empty(); stream.pending.pop_front()) {
    if (lasting_error == 0) stream.pending.front()();
  }
}

double small_float(unsigned bits, int exponent_bits, int fraction_bits) {
  const int top = (1 << exponent_bits) - 1, bias = top / 2;
  const int exponent = (bits >> fraction_bits) & top, fraction = bits & ((1 << fraction_bits) - 1);
  if (exponent == top && (exponent_bits != 4 || fraction == 7)) return NAN;
  const long power = std::max(exponent, 1) - bias - fraction_bits;
  const double size = (fraction + (exponent > 0 ? 1 << fraction_bits : 0)) *
                      std::bit_cast<double>((1023 + power) << 52);
  return bits >> (exponent_bits + fraction_bits) ? -size : size;
}

char* place(const Matrix& of, long batch, long i, long j) {
  return (char*)of.data + (batch * of.batch + i * of.row + j * of.col) * size_of(of.type);
}

}  // namespace

double get(const Matrix& of, long batch, long i, long j) {
  const char* at = place(of, batch, i, j);
  if (of.type == Type::f32) return *(float*)at;
  if (of.type == Type::f64) return *(double*)at;
  if (of.type == Type::f16) return small_float(*(std::uint16_t*)at, 5, 10);
  if (of.type == Type::bf16) return small_float(*(std::uint16_t*)at, 8, 7);
  return of.type == Type::e4m3 ? small_float(*(std::uint8_t*)at, 4, 3)
                               : small_float(*(std::uint8_t*)at, 5, 2);
}

void put(const Matrix& of, long batch, long i, long j, double value) {
  char* at = place(of, batch, i, j);
  if (of.type == Type::f32) return void(*(float*)at = value);
  if (of.type == Type::f64) return void(*(double*)at = value);
  const int fraction_bits = of.type == Type::f16 ? 10 : 7, bias = of.type == Type::f16 ? 15 : 127;
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  const long steps = std::lrint(std::ldexp(std::abs(value), fraction_bits - exponent));
  const long bits = (long(exponent + bias - 1) << fraction_bits) + steps;
  *(std::uint16_t*)at = std::isnan(value) ? 0x7fff : bits | (value < 0 ? 0x8000 : 0);
}

namespace {

void misbehave(int fault) {
  if (fault == illegal_access) lasting_error = CUDA_ERROR_ILLEGAL_ADDRESS;
  while (fault == hang) pause();
}

void compute(const Multiply& job) {
  misbehave(job.fault);
  if (job.fault == unwritten || only_timing) return;
  if (job.workspace != nullptr) {
    std::memset(job.workspace, 0, job.workspace_bytes + (job.fault == spill));
  }
  const double alpha = job.fault == no_alpha ? 1 : job.alpha;
  const char activation = job.fault == no_activation ? 0 : job.activation;
  std::vector<double> a(job.m * job.k), column(job.k);
  for (long batch = 0; batch < job.batch; ++batch) {
    for (long at = 0; at < job.m * job.k; ++at) a[at] = get(job.a, batch, at / job.k, at % job.k);
    for (long j = 0; j < job.n; ++j) {
      for (long p = 0; p < job.k; ++p) {
        column[p] = get(job.b, batch, p, j);
        if (job.fault == coarse) column[p] = std::round(column[p] * 0x1p16) * 0x1p-16;
      }
      for (long i = 0; i < job.m; ++i) {
        double sum = 0;
        for (long p = 0; p < job.k; ++p) sum += a[i * job.k + p] * column[p];
        if (job.a_scale.data) sum *= get(job.a_scale, 0, i, j) * get(job.b_scale, 0, i, j);
        sum = alpha * sum + (job.beta == 0 ? 0 : job.beta * get(job.c, batch, i, j));
        if (job.bias.data) sum += get(job.bias, batch, i, j);
        if (activation == 'r') sum = std::max(sum, 0.0);
        if (activation == 'g') sum *= (1 + std::erf(sum / std::sqrt(2))) / 2;
        if (job.fault == wrong && i == job.m - 1 && j == job.n / 2) sum += 1 + std::abs(sum);
        put(job.d, batch, i, j, sum);
      }
    }
  }
  if (job.fault == overrun) put(job.d, job.batch - 1, job.m - 1, job.n, 0);
}

}  // namespace

std::size_t size_of(Type type) { return "\4\10\2\2\1\1"[int(type)]; }

long setting(const char* name, long usual) {
  // Each launch reads several, so they are kept until the count in the file "changes" moves.
  static const auto& folder = *new std::string(std::getenv("STAND_IN_READINGS") + std::string("/"));
  static const auto* changes =
      (const volatile long*)mmap(nullptr, sizeof(long), PROT_READ, MAP_SHARED,
                                 open((folder + "changes").c_str(), O_RDONLY), 0);
  static auto& known = *new std::map<std::string, std::optional<long>, std::less<>>;
  static long known_at = 0;
  LOCKED;
  if (const long now = *changes; std::exchange(known_at, now) != now) known.clear();
  if (const auto found = known.find(name); found != known.end()) {
    return found->second.value_or(usual);
  }
  std::optional<long>& value = known[name];
  if (FILE* file = std::fopen((folder + name).c_str(), "r")) {
    std::fscanf(file, "%ld", &value.emplace(usual));
    std::fclose(file);
  }
  return value.value_or(usual);
}

void enqueue(void* stream, const Multiply& job, double slowness) {
  const double seconds =
      setting("call_ns", 20000) * 1e-9 + 1e-12 * job.batch * job.m * job.n * job.k;
  add(stream, {[job] { compute(job); }, seconds * slowness});
}

void spend_on_host(const char* name, long usual) { host_clock += setting(name, usual) * 1e-9; }

bool is_capturing(void* stream) {
  LOCKED;
  return stream_of(stream).capture != nullptr;
}

void forbid_in_capture() {
  LOCKED;
  for (auto& [handle, stream] : streams) {
    if (stream.capture != nullptr) stream.capture->spoiled = true;
  }
}

extern "C" {

int stand_in_device() { return std::max(device, 0); }
void stand_in_set_device(int to) { device = to; }
void* stand_in_stream(int of) { return current[of]; }
void stand_in_set_stream(int of, void* stream) { current[of] = stream; }
void* stand_in_new_stream() { return new char; }
long stand_in_setting(const char* name, long usual) { return setting(name, usual); }
double stand_in_host_clock() { return host_clock; }
std::size_t stand_in_pending(void* stream) { return stream_of(stream).pending.size(); }
std::size_t stand_in_reserved(int of) { return reserved[of]; }
std::size_t stand_in_process_bytes() { return reserved[0] + leaked; }

int stand_in_wait(void* stream) {
  LOCKED;
  if (is_capturing(stream)) forbid_in_capture();
  drain(stream_of(stream));
  return lasting_error;
}

int stand_in_wait_for_all() {
  LOCKED;
  forbid_in_capture();
  for (auto& [handle, stream] : streams) drain(stream);
  return lasting_error;
}

int stand_in_wait_for_timing() {
  LOCKED;
  only_timing = true;
  const int error = stand_in_wait_for_all();
  only_timing = false;
  return error;
}

double stand_in_clock(void* stream) {
  LOCKED;
  return stream_of(stream).clock;
}

void* stand_in_allocate(std::size_t bytes) {
  LOCKED;
  if (long(bytes) > setting("largest_allocation", 1L << 31)) return nullptr;
  void* data = std::memset(std::aligned_alloc(512, (bytes + 512) / 512 * 512), 0xff, bytes);
  blocks[data] = {bytes, stand_in_device(), is_capturing(current[stand_in_device()])};
  reserved[stand_in_device()] += bytes;
  return data;
}

// In the stream's order, as torch's allocator reuses memory. What a graph took, it keeps.
void stand_in_free(void* data) {
  LOCKED;
  const Block block = blocks.extract(data).mapped();
  reserved[block.device] -= block.bytes;
  if (block.in_graph) return;
  const int before = std::exchange(device, block.device);
  stream_of(current[device]).pending.push_back([data] { std::free(data); });
  device = before;
}

void stand_in_begin_capture(void* stream) {
  LOCKED;
  stream_of(stream).capture = new Graph{{}, stream == nullptr};
}

void* stand_in_end_capture(void* stream) {
  LOCKED;
  Graph* graph = std::exchange(stream_of(stream).capture, nullptr);
  return graph->spoiled ? nullptr : graph;
}

void stand_in_replay(Graph* graph, void* stream) {
  for (const Work& work : graph->work) add(stream, {[&work] { work.run(); }, work.seconds});
}

CUresult cuCtxGetDevice(CUdevice* out) {
  *out = device;
  return device < 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return *event = CUevent(new Event), CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  if (is_capturing(stream)) forbid_in_capture();
  const auto passed = std::make_shared<bool>(false);
  *(Event*)event = {stand_in_clock(stream), passed};
  add(stream, {[passed] { *passed = true; }, 0});
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) forbid_in_capture();
  return *((Event*)event)->passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

#undef cuEventElapsedTime  // drivers before 12.8 have only the first version
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = (((Event*)end)->seconds - ((Event*)start)->seconds) * 1e3;
  return cuEventQuery(end);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  forbid_in_capture();
  // Machine code runs only in its own generation. PTX, which names "compute_", runs in later ones.
  const char* const built_for = std::strstr((const char*)image, "-arch=sm_");
  if (built_for != nullptr && std::atoi(built_for + 9) / 10 != setting("capability", 90) / 10) {
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  }
  return *module = CUmodule(new std::string((const char*)image)), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  static std::map<std::pair<CUmodule, std::string>, Function> known;
  LOCKED;
  const Function& found = known[{module, name}] = {name, *(std::string*)module, own_function(name)};
  *function = CUfunction(&found);
  return found.binder || found.name.find("gemm_tuned") != 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

// Unless a test says otherwise, our own code is too slow to win.
CUresult cuLaunchKernelEx(const CUlaunchConfig* how, CUfunction handle, void** arguments, void**) {
  const Function& function = *(Function*)handle;
  const Grid grid{how->gridDimX, how->gridDimY, how->blockDimX, how->sharedMemBytes};
  if (grid.across == 0 || grid.threads > 1024 || grid.shared_bytes > 48 << 10) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool thin = function.name.find("thin") != std::string::npos;
  spend_on_host(thin ? "cublaslt_host_ns" : "step_host_ns", thin ? 10000 : 0);
  const auto run = [grid, options = function.options, thread = function.binder(arguments[0]),
                    skips = !thin && setting("skip_steps", 0)] {
    if (!skips && !only_timing) run_grid(grid, options, thread);
  };
  const int weight = function.name == "gemm_tuned_sum" ? 8 : 1;  // so that no two ways tie
  add(how->hStream, {run, weight * setting(thin ? "thin_ns" : "step_ns", 200000) * 1e-9});
  return CUDA_SUCCESS;
}

// The rest is for inject.py, whose kernels are known here by their names.

CUresult cuMemAlloc_v2(CUdeviceptr* out, std::size_t bytes) {
  leaked += bytes;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  add(stream,
      {[function] { misbehave(((Function*)function)->name == "hang" ? hang : illegal_access); },
       0});
  return CUDA_SUCCESS;
}
}

}  // namespace stand_in
