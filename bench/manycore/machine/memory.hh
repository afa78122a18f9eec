// What a memory access costs, by which cores hold its cache line.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>

#include "threads.hh"

namespace machine {

struct Line {
    std::uintptr_t number;
    double free_at;
    std::size_t writer;  // The core that holds it modified, plus one.
    std::bitset<most_cores> readers;
};

// A line that has been evicted from this table, or was never in it, belongs to its next user.
struct Lines {
    static constexpr std::size_t count = 1 << 20;

    Line* table = static_cast<Line*>(std::calloc(count, sizeof(Line)));
};

inline Line& line_of(const volatile void* address) {
    const std::uintptr_t number = reinterpret_cast<std::uintptr_t>(address) / 64;
    Line& line = the<Lines>().table[(number ^ (number >> 20) * 40503) % Lines::count];
    if (line.number != number) line = {number, 0, self().core + 1, {}};
    return line;
}

inline void load(const volatile void* address) {
    Thread& me = self();
    Line& line = line_of(address);
    me.now += cost().access;
    if (line.writer == me.core + 1 || line.readers[me.core]) return;
    const double start = std::max(me.now, line.free_at);
    const double transfer = the<Machine>().around(cost().line);
    line.free_at = start + (line.writer != 0 ? transfer : transfer / 8);  // Clean copies overlap.
    if (line.writer != 0) line.readers[line.writer - 1] = true;
    line.writer = 0;
    line.readers[me.core] = true;
    me.now = start + transfer;
}

// A store waits in the store buffer. Only a fence, a release or a locked instruction waits for it.
inline void store(const volatile void* address) {
    Thread& me = self();
    Line& line = line_of(address);
    me.now += cost().access;
    if (line.writer == me.core + 1) return;
    line.free_at = std::max(me.now, line.free_at) + the<Machine>().around(cost().line);
    line.writer = me.core + 1;
    line.readers.reset();
    me.stores_done = std::max(me.stores_done, line.free_at);
}

inline void drain_stores() {
    self().now = std::max(self().now, self().stores_done);
}

inline void locked(const volatile void* address) {
    drain_stores();
    take_turn();
    store(address);
    drain_stores();
    spend(cost().locked);
}

inline void each_line(void (*touch)(const volatile void*), const void* start, std::size_t size) {
    const auto first = reinterpret_cast<std::uintptr_t>(start);
    for (auto at = first & ~std::uintptr_t{63}; at < first + size; at += 64) {
        touch(reinterpret_cast<void*>(at));  // NOLINT(performance-no-int-to-ptr)
    }
}

}  // namespace machine
