// What the sweep needs to know of a public call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "../measure.hh"
#include "hand_pool.hh"
#include "threadpool.hh"

namespace bench {

// Where one measurement runs. The two pools have as many workers.
struct Site {
    ThreadPool<>& pool;
    threadpool::Executor where;
    HandPool& hand;
};

// One job, done by the library and by hand. Each may be called many times.
struct Contest {
    std::function<void()> ours;
    std::function<void()> plain;
};

struct Call {
    enum class Kind : std::uint8_t {
        loop,        // It is compared with one thread, and may be only a tenth slower.
        submission,  // It is compared with a HandPool.
        standalone,  // It takes no executor, so one way in is enough.
    };

    std::string name;
    Kind kind;
    std::function<Contest(const Site& site, std::size_t size)> prepare;
    std::size_t largest = SIZE_MAX;
};

using Calls = std::vector<Call>;

void add_loops(Calls& calls);
void add_tasks(Calls& calls);
void add_objects(Calls& calls);

// The compiler must take it that `value` is read, and that any memory may have changed.
template <typename T>
void keep(const T& value) {
    asm volatile("" : : "r"(&value) : "memory");
}

struct Small {
    static constexpr const char* name = "";
    std::array<long, 1> words{};
};

struct Large {
    static constexpr const char* name = ", 1 kB";
    std::array<long, 128> words{};
};

}  // namespace bench
