// Stands in for libnvrtc. What it "compiles" is its options, for blocks.cpp to read. It knows
// the GPUs up to the setting "newest_architecture".
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "device.h"

static std::string output;

static std::vector<int> architectures() {
  std::vector<int> known{75, 80, 86, 89, 90, 100, 120};
  std::erase_if(known,
                [](int each) { return each > stand_in::setting("newest_architecture", 120); });
  return known;
}

extern "C" {

int nvrtcGetNumSupportedArchs(int* count) { return *count = architectures().size(), 0; }
int nvrtcGetSupportedArchs(int* to) { return std::ranges::copy(architectures(), to), 0; }

int nvrtcCreateProgram(void**, const char*, const char*, int, const char**, const char**) {
  return 0;
}

int nvrtcCompileProgram(void*, int count, const char** options) {
  if (stand_in::setting("broken_compiler", 0)) return output = "it is broken", 6;
  for (int each = 0; each < count; ++each) output += std::string(options[each]) + " ";
  const int wanted = std::stoi(output.substr(output.find('_', output.find("-arch=")) + 1));
  if (std::ranges::count(architectures(), wanted) == 0) return output = "unknown architecture", 5;
  return 0;
}

int nvrtcGetPTXSize(void*, std::size_t* size) { return *size = output.size() + 1, 0; }
int nvrtcGetPTX(void*, char* to) { return std::strcpy(to, output.c_str()), 0; }
int nvrtcGetCUBINSize(void*, std::size_t* size) { return nvrtcGetPTXSize(nullptr, size); }
int nvrtcGetCUBIN(void*, char* to) { return nvrtcGetPTX(nullptr, to); }
int nvrtcGetProgramLogSize(void*, std::size_t* size) { return nvrtcGetCUBINSize(nullptr, size); }
int nvrtcGetProgramLog(void*, char* to) { return nvrtcGetCUBIN(nullptr, to); }
}
