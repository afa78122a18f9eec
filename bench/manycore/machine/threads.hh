// The simulated threads and their clocks. They take turns on one real thread.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <queue>
#include <random>
#include <vector>

// Saves the callee's registers and stack pointer, and loads another thread's, with its TLS base.
extern "C" void machine_switch(void** save, void* load, std::uintptr_t tls);

namespace machine {

inline double setting(const char* name, double usual) {
    const char* text = std::getenv(name);
    return text ? std::atof(text) : usual;
}

// In nanoseconds.
struct Costs {
    double line = setting("LINE_NS", 60);    // A cache line goes from one core to another.
    double wake = setting("WAKE_NS", 5000);  // From futex_wake until the sleeper runs.
    double waker = wake / 4;                 // What that call costs its caller, for each sleeper.
    double access = 0.4;
    double locked = 4;
    double clock = 20;
    double pause = 15;
    double allocation = 30;  // With its free.
    double system_call = 300;
    double timer_slack = 50'000;
    double thread_start = 30'000;
};

inline constexpr std::size_t most_cores = 256;
inline constexpr double never = INFINITY;

struct Thread {
    void* stack_pointer = nullptr;
    std::uintptr_t tls = 0;
    std::size_t core = 0;
    void* (*body)(void*) = nullptr;
    void* argument = nullptr;
    bool sleeping = false;
    bool woken = false;
    int ended = 0;  // A futex word.
    double now = 0;
    double stores_done = 0;
    double time_asleep = 0;
    std::uint64_t turn = 0;  // Entries in the agenda for an earlier turn are void.
};

struct Entry {
    bool operator<(const Entry& other) const { return time > other.time; }

    double time;
    std::uint64_t turn;
    Thread* thread;
};

struct Machine {
    Machine() { running->tls = pthread_self(); }

    // Within a fifth of `mean`, either way.
    double around(double mean) {
        return mean * (0.8 + 0.4 * static_cast<double>(random()) / std::minstd_rand::max());
    }

    Costs cost;
    std::vector<Thread*> threads{new Thread};
    Thread* running = threads[0];
    std::priority_queue<Entry> agenda;
    std::minstd_rand random{static_cast<unsigned>(setting("SEED", 1))};
};

// Made on first use and never destroyed. A static's guard would take a lock, which is simulated.
template <typename T>
T& the() {
    static T* one = nullptr;
    if (!one) one = new T;
    return *one;
}

inline const Costs& cost() {
    return the<Machine>().cost;
}
inline Thread& self() {
    return *the<Machine>().running;
}
inline void spend(double time) {
    self().now += time;
}
inline void plan(Thread& thread, double time) {
    the<Machine>().agenda.push({time, ++thread.turn, &thread});
}

inline void run_next() {
    std::priority_queue<Entry>& agenda = the<Machine>().agenda;
    while (!agenda.empty() && agenda.top().turn != agenda.top().thread->turn) agenda.pop();
    if (agenda.empty()) {
        std::fputs("every thread is asleep for ever\n", stderr);
        _exit(3);
    }
    const Entry next = agenda.top();
    agenda.pop();
    Thread& from = self();
    Thread& to = *next.thread;
    the<Machine>().running = &to;
    if (to.sleeping) to.time_asleep += next.time - to.now;
    to.sleeping = false;
    to.now = next.time;
    if (&to != &from) machine_switch(&from.stack_pointer, to.stack_pointer, to.tls);
}

// Lets every thread that is behind this one catch up.
inline void take_turn() {
    const std::priority_queue<Entry>& agenda = the<Machine>().agenda;
    if (agenda.empty() || agenda.top().time >= self().now) return;
    plan(self(), self().now);
    run_next();
}

inline void sleep_until(double time) {
    self().sleeping = true;
    if (time != never) plan(self(), std::max(time, self().now) + cost().timer_slack);
    run_next();
}

}  // namespace machine
