// The kernel's futex.
#pragma once

#include <cerrno>
#include <ctime>
#include <deque>
#include <unordered_map>

#include "threads.hh"

namespace machine {

using Futexes = std::unordered_map<const int*, std::deque<Thread*>>;

inline double nanoseconds(const timespec* time) {
    if (!time) return never;
    return static_cast<double>(time->tv_sec) * 1e9 + static_cast<double>(time->tv_nsec);
}

inline int futex_wait(const int* word, int expected, double deadline) {
    spend(cost().system_call);
    take_turn();
    if (*word != expected) return EAGAIN;
    Thread& me = self();
    me.woken = false;
    std::deque<Thread*>& sleepers = the<Futexes>()[word];
    sleepers.push_back(&me);
    sleep_until(deadline);
    if (me.woken) return 0;
    sleepers.erase(std::find(sleepers.begin(), sleepers.end(), &me));
    return ETIMEDOUT;
}

// Returns how many it woke.
inline int futex_wake(const int* word, int most) {
    spend(cost().system_call);
    take_turn();
    int count = 0;
    for (auto& sleepers = the<Futexes>()[word]; count < most && !sleepers.empty(); ++count) {
        Thread& sleeper = *sleepers.front();
        sleepers.pop_front();
        sleeper.woken = true;
        plan(sleeper, self().now + the<Machine>().around(cost().wake));
        spend(cost().waker);
    }
    return count;
}

}  // namespace machine
