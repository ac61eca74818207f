#include "tuner/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <utility>

namespace gt {
namespace {

using Directory = std::filesystem::directory_iterator;

// The number at `index` in a small file of numbers.
Index number_in(int file, int index) {
  std::array<char, 160> text{};
  if (pread(file, text.data(), text.size() - 1, 0) <= 0) return 0;
  char* at = text.data();
  for (; index > 0; --index) std::strtoll(at, &at, 10);
  return std::strtoll(at, nullptr, 10);
}

Index entries_in(const char* path) { return std::distance(Directory(path), Directory()); }

}  // namespace

Holdings holdings() {
  Index heap = 0;
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 33
  const auto info = mallinfo2();
  heap = static_cast<Index>(info.uordblks + info.hblkhd);
#endif
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  const Index mapped = number_in(file, 0) * getpagesize();
  close(file);
  return {heap, mapped, entries_in("/proc/self/fd"), entries_in("/proc/self/task"), 0};
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

Contention::Contention() {
  for (const auto& task : Directory("/proc/self/task")) {
    const int file = open((task.path() / "schedstat").c_str(), O_RDONLY | O_CLOEXEC);
    if (file >= 0) threads_.push_back({file, 0});
  }
}

Contention::~Contention() {
  for (const Thread& thread : threads_) close(thread.file);
}

double Contention::longest_wait() {
  if (threads_.empty()) {  // a kernel without scheduler statistics: count each preemption as 1 ms
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return 1e-3 *
           static_cast<double>(usage.ru_nivcsw - std::exchange(preemptions_, usage.ru_nivcsw));
  }
  Index longest = 0;
  for (Thread& thread : threads_) {
    const Index waited = number_in(thread.file, 1);
    longest = std::max(longest, waited - std::exchange(thread.waited, waited));
  }
  return static_cast<double>(longest) * 1e-9;
}

}  // namespace gt
