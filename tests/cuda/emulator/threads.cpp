// A block's threads, as fibers. A fiber goes on to the next thread until one stops at a barrier, so a kernel without
// barriers costs no switches.
#include <ucontext.h>

#include <spool/tests/cuda/emulator/emulator.hpp>
#include <utility>
#include <vector>

namespace spool::emulator {
namespace {

struct Fiber {
  ucontext_t context;
  char stack[64 << 10];
};

struct Block {
  void (*body)() = nullptr;
  unsigned threads = 0, started = 0, finished = 0;
  bool backwards = false;
  ucontext_t scheduler{};
  Fiber* running = nullptr;
  std::vector<std::pair<Fiber*, unsigned>> waiting;  // with their threads' indices
} block;

void run_threads() {
  while (block.started < block.threads) {
    thread_index.x = block.backwards ? block.threads - 1 - block.started : block.started;
    ++block.started;
    block.body();
    ++block.finished;
  }
}

[[gnu::noinline]] Fiber& fiber(size_t number) {
  static Fiber all[1024];
  static size_t made = 0;
  if (number == made) getcontext(&all[made++].context);
  return all[number];
}

void run_block() {
  block.started = block.finished = 0;
  for (size_t used = 0; block.started < block.threads; ++used) {
    block.running = &fiber(used);
    ucontext_t& context = block.running->context;
    context.uc_stack = {block.running->stack, 0, sizeof block.running->stack};
    context.uc_link = &block.scheduler;
    makecontext(&context, run_threads, 0);
    swapcontext(&block.scheduler, &context);
  }
  while (!block.waiting.empty()) {
    if (block.finished > 0) catch_mistake("only some threads of a block reached a barrier");
    for (const auto& [fiber, index] : std::exchange(block.waiting, {})) {
      block.running = fiber;
      thread_index.x = index;
      swapcontext(&block.scheduler, &fiber->context);
    }
  }
}

}  // namespace

void barrier() {
  block.waiting.emplace_back(block.running, thread_index.x);
  swapcontext(&block.running->context, &block.scheduler);
}

void run_grid(unsigned blocks, unsigned threads, void (*thread)()) {
  in_kernel = true;
  block.body = thread;
  block.threads = threads;
  block.backwards = !block.backwards;
  for (unsigned i = 0; i < blocks; ++i) {
    block_index.x = block.backwards ? blocks - 1 - i : i;
    run_block();
  }
  in_kernel = false;
}

}  // namespace spool::emulator
