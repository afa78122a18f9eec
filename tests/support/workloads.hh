// What tests of workloads share.
#pragma once

#include "futures.hh"
#include "threadpool/workload.hh"

inline constexpr std::size_t no_limit = SIZE_MAX;

// Tests depend only on at least this much time having passed, so a slow machine fails none.
inline void let_pass(std::chrono::nanoseconds time) {
    until([end = std::chrono::steady_clock::now() + time] {
        return std::chrono::steady_clock::now() > end;
    });
}

// The same, without giving the CPU up.
inline void compute_for(std::chrono::nanoseconds time) {
    const auto end = std::chrono::steady_clock::now() + time;
    while (std::chrono::steady_clock::now() < end) {
    }
}
