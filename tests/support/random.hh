#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

// A seed gives the same numbers on every platform.
class Random {
public:
    explicit Random(std::uint64_t seed) : engine_(seed) {}
    std::size_t below(std::uint64_t count) { return static_cast<std::size_t>(engine_() % count); }
    bool one_in(std::uint64_t count) { return below(count) == 0; }

private:
    std::mt19937_64 engine_;
};
