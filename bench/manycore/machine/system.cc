// The C library's threads, clocks and CPU queries, and the calls of machine.hh.
#include <dlfcn.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include <climits>
#include <cstdarg>

#include "../machine.hh"
#include "futex.hh"

asm(R"(.text
.globl machine_switch
machine_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi); mov %rsi, %rsp; wrfsbase %rdx
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret)");

using namespace machine;

namespace {

template <typename Function>
Function* real(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void real_system_call(long number) {
    asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
}

// A real thread is made and left asleep, only to lend its thread-local storage.
int lend_thread_storage(pthread_t* handle) {
    using Create = int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
    const auto sleep_for_ever = [](void* flag) -> void* {
        *static_cast<volatile bool*>(flag) = true;
        for (;;) real_system_call(SYS_pause);
    };
    bool started = false;
    const int error = real<Create>("pthread_create")(handle, nullptr, sleep_for_ever, &started);
    while (error == 0 && !started) real_system_call(SYS_sched_yield);
    return error;
}

void thread_main() {
    Thread& me = self();
    me.body(me.argument);
    me.ended = 1;
    futex_wake(&me.ended, INT_MAX);
    sleep_until(never);
}

int cores() {
    return static_cast<int>(setting("CORES", 64));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" {

// The others catch up, or a plain access after the work would take its cache line ahead of time.
void machine_work(double time) {
    spend(time);
    take_turn();
}
double machine_now() {
    return self().now;
}
void machine_pause() {
    spend(cost().pause);
}
double machine_own_cpu() {
    return self().now - self().time_asleep;
}
double machine_cpu() {
    double sum = 0;
    for (const Thread* thread : the<Machine>().threads) sum += thread->now - thread->time_asleep;
    return sum;
}

int pthread_create(pthread_t* handle, const pthread_attr_t* /*attributes*/, void* (*body)(void*),
                   void* argument) noexcept {
    std::vector<Thread*>& threads = the<Machine>().threads;
    if (threads.size() == most_cores) return EAGAIN;
    if (const int error = lend_thread_storage(handle)) return error;

    // machine_switch pops six registers, and returns into thread_main.
    constexpr std::size_t stack_words = 1 << 20;
    void** const stack = static_cast<void**>(std::malloc(stack_words * sizeof(void*)));
    void** const top = stack + stack_words;
    top[-2] = reinterpret_cast<void*>(thread_main);
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): with no memory, the simulation ends
    threads.push_back(new Thread{top - 8, *handle, threads.size(), body, argument, true});
    spend(cost().thread_start / 2);
    plan(*threads.back(), self().now + cost().thread_start / 2);
    return 0;
}
int pthread_join(pthread_t handle, void** /*result*/) {
    const std::vector<Thread*>& all = the<Machine>().threads;
    const Thread& thread = **std::find_if(all.begin(), all.end(),
                                          [handle](Thread* one) { return one->tls == handle; });
    while (thread.ended == 0) futex_wait(&thread.ended, 0, never);
    return 0;
}
int pthread_detach(pthread_t /*handle*/) noexcept {
    return 0;
}

long syscall(long number, ...) noexcept {
    errno = ENOSYS;
    if (number != SYS_futex) return -1;
    va_list arguments;
    va_start(arguments, number);
    const int* word = va_arg(arguments, int*);
    const int operation = va_arg(arguments, int) & FUTEX_CMD_MASK;
    const int value = va_arg(arguments, int);
    const timespec* time = va_arg(arguments, const timespec*);
    va_end(arguments);
    if (operation == FUTEX_WAKE || operation == FUTEX_WAKE_BITSET) return futex_wake(word, value);
    errno = futex_wait(word, value, nanoseconds(time) + (operation == FUTEX_WAIT ? self().now : 0));
    return errno != 0 ? -1 : 0;
}

int clock_gettime(clockid_t /*clock*/, timespec* time) noexcept {
    spend(cost().clock);
    const auto now = static_cast<long>(self().now);
    *time = {now / 1'000'000'000, now % 1'000'000'000};
    return 0;
}
int nanosleep(const timespec* time, timespec* /*left*/) {
    spend(cost().system_call);
    sleep_until(self().now + nanoseconds(time));
    return 0;
}
int sched_yield() noexcept {
    spend(cost().system_call);
    take_turn();
    return 0;
}

int sched_getcpu() noexcept {
    return static_cast<int>(self().core);
}
int get_nprocs() noexcept {
    return cores();
}
long sysconf(int name) noexcept {
    const bool asks_cpus = name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF;
    return asks_cpus ? cores() : real<long(int)>("sysconf")(name);
}
int sched_getaffinity(pid_t /*thread*/, std::size_t size, cpu_set_t* set) noexcept {
    CPU_ZERO_S(size, set);
    for (std::size_t core = 0; core < static_cast<std::size_t>(cores()); ++core) {
        CPU_SET_S(core, size, set);
    }
    return 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
