// Enough of CUDA to run a kernel on the host. A block's threads take turns between barriers.

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <ucontext.h>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

using std::max;
using std::min;

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace host {

struct Thread {
    std::vector<char> stack = std::vector<char>(1 << 16);
    jmp_buf place;
    bool is_started, is_done;
    int barrier;
};

static std::vector<Thread> threads;
static std::function<void()> body;
static jmp_buf scheduler;
static bool votes, outcome;

static void enter() {
    body();
    threads[threadIdx.x].is_done = true;
    _longjmp(scheduler, 1);
}

static bool wait_at(int barrier, bool vote) {
    votes |= vote;
    threads[threadIdx.x].barrier = barrier;
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
    return outcome;
}

static void resume(Thread& thread) {
    if (_setjmp(scheduler)) return;
    if (std::exchange(thread.is_started, true)) _longjmp(thread.place, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
    makecontext(&context, enter, 0);
    setcontext(&context);
}

// False if the threads did not all reach the same barriers.
static bool run_block() {
    for (Thread& thread : threads) thread.is_started = thread.is_done = false;
    while (!threads[0].is_done) {
        // Blocks differ in which thread goes first, so that a missing barrier changes a result.
        for (unsigned turn = 0; turn < blockDim.x; ++turn) {
            threadIdx.x = blockIdx.x % 2 ? turn : blockDim.x - 1 - turn;
            resume(threads[threadIdx.x]);
        }
        outcome = std::exchange(votes, false);
        for (Thread& thread : threads) {
            if (thread.is_done != threads[0].is_done) return false;
            if (!thread.is_done && thread.barrier != threads[0].barrier) return false;
        }
    }
    return true;
}

template <typename... Types, size_t... At>
bool launch(void (*kernel)(Types...), int n_blocks, int n_threads, void** arguments,
            std::index_sequence<At...>) {
    body = [=] { kernel(*static_cast<Types*>(arguments[At])...); };
    threads.resize(blockDim.x = n_threads);
    for (blockIdx.x = 0; blockIdx.x < n_blocks; ++blockIdx.x) {
        if (!run_block()) return false;
    }
    return true;
}

template <typename Type>
std::string type_name() {
    using Value = std::remove_pointer_t<Type>;
    return (std::is_integral_v<Value> ? "int" : "float") + std::to_string(8 * sizeof(Value)) +
           (std::is_pointer_v<Type> ? "* " : " ");
}

// 1 if `types` is not the kernel's signature, and 2 if its threads diverge at a barrier.
template <typename... Types>
int call(void (*kernel)(Types...), const char* types, int n_blocks, int n_threads, void** values) {
    if ((type_name<Types>() + ...) != types) return 1;
    return launch(kernel, n_blocks, n_threads, values, std::index_sequence_for<Types...>{}) ? 0 : 2;
}

}  // namespace host

#define __syncthreads() host::wait_at(__LINE__, false)
#define __syncthreads_or(vote) host::wait_at(__LINE__, vote)

static int atomicAdd(int* place, int amount) { return std::exchange(*place, *place + amount); }

static int __float_as_int(float value) {
    int bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}
