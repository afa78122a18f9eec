// Orders an event after another thread's sleep. Only Linux shows that.
#pragma once

#ifdef __linux__
#include <unistd.h>

#include <fstream>

#include "support.hh"

// Returns once `id` has been set, and that thread sleeps.
inline void until_sleeping(const std::atomic<pid_t>& id) {
    until([&id] {
        std::string stat;
        std::getline(std::ifstream("/proc/self/task/" + std::to_string(id) + "/stat"), stat);
        return contains(stat, ") S ");
    });
}

// Runs `body` on a new thread, and returns once that sleeps. `body` must sleep in only one place.
template <typename Body>
std::thread blocked_thread(Body body) {
    std::atomic<pid_t> id{0};
    std::thread thread([&id, body] {
        id = gettid();
        body();
    });
    until_sleeping(id);
    return thread;
}
#endif
