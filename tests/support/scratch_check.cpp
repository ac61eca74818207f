// The pool of working memory: what it keeps, and its cap. The memory is hardly touched.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "backends/shared_scratch.h"

namespace {

using namespace gt;

constexpr Index kCap = most_scratch_bytes(1);

void require(bool holds, const char* what) {
  if (holds) return;
  std::puts(what);
  std::exit(1);
}

bool is_refused(SharedScratch& scratch, Index bytes) {
  try {
    scratch.take(bytes);
    return false;
  } catch (const std::bad_alloc&) {
    return true;
  }
}

// Blocks this large are mapped afresh by malloc, so a mark survives only in one that was kept.
void check_keeping() {
  SharedScratch scratch(1, OverCap::refuse);
  static_cast<volatile char*>(scratch.take(kCap))[kCap / 2] = 1;
  scratch.release();
  require(static_cast<volatile char*>(scratch.take(kCap))[kCap / 2] == 1, "nothing was kept");
}

void check_cap() {
  SharedScratch first(1, OverCap::refuse);
  SharedScratch second(1, OverCap::refuse);
  SharedScratch third(1, OverCap::free_afterwards);
  require(is_refused(first, kCap + 1), "one call went past the cap");
  first.take(kCap / 4 * 3);
  require(is_refused(second, kCap / 2), "two calls went past the cap");
  second.release();
  require(!is_refused(third, kCap / 2), "a call whose bits must stay was refused");
  third.release();
  require(SharedScratch::bytes_held() <= kCap, "memory past the cap was kept");
  second.take(64);
  first.release();
  require(!is_refused(second, kCap / 2), "idle memory was not freed for a call");
}

void check_fork() {
  SharedScratch another_threads(1, OverCap::refuse);
  another_threads.take(kCap);
  if (fork() == 0) {
    SharedScratch own(1, OverCap::refuse);
    _exit(is_refused(own, kCap) ? 1 : 0);
  }
  int status = 1;
  wait(&status);
  require(status == 0, "a fork's child counts the calls of threads that it does not have");
}

void check_many_callers() {
  std::deque<SharedScratch> calls;
  for (int call = 0; call < 1000; ++call) calls.emplace_back(1, OverCap::refuse).take(4096);
  calls.clear();

  std::atomic<Index> in_use{0};
  std::atomic<Index> served{0};
  const auto keep_calling = [&](int thread) {
    for (Index turn = thread; turn < 400; ++turn) {
      SharedScratch scratch(1, OverCap::refuse);
      const Index bytes = kCap / 64 * (1 + turn % 40);
      if (is_refused(scratch, bytes)) continue;
      require((in_use += bytes) <= kCap, "calls at once went past the cap");
      ++served;
      std::this_thread::yield();
      in_use -= bytes;
    }
  };
  std::vector<std::thread> threads(32);
  for (int thread = 0; thread < 32; ++thread) threads[thread] = std::thread(keep_calling, thread);
  for (std::thread& thread : threads) thread.join();
  require(served > 0 && SharedScratch::bytes_held() <= kCap, "each thread kept its own");
}

}  // namespace

// Each check needs an empty pool, and so a process of its own.
int main(int /*count*/, char** arguments) {
  const std::map<std::string, void (*)()> checks{{"keeping", check_keeping},
                                                 {"cap", check_cap},
                                                 {"fork", check_fork},
                                                 {"many_callers", check_many_callers}};
  checks.at(arguments[1])();
  std::puts("passed");
}
