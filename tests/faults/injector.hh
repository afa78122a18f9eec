// Counts, and can fail, the program's allocations and thread creations. See CMakeLists.txt.
#pragma once

#include <atomic>
#include <cstdint>

class Resource {
public:
    // Fails the request after the next `successes`, and `failures` in all.
    void fail_after(std::int64_t successes, std::int64_t failures) {
        failures_ = failures;
        first_failure_ = requests_ + successes;
    }

    // True if any request has failed since fail_after().
    bool restore() { return first_failure_.exchange(never) < requests_; }

    bool grant() {
        const std::int64_t past_first = requests_++ - first_failure_;
        return past_first < 0 || past_first >= failures_;
    }

    std::int64_t requests() const { return requests_; }

    static constexpr std::int64_t never = INT64_MAX;

private:
    std::atomic<std::int64_t> requests_{0};
    std::atomic<std::int64_t> first_failure_{never};
    std::atomic<std::int64_t> failures_{0};
};

extern Resource memory;
extern Resource thread_starts;

std::int64_t allocated_bytes();

// Whether the calling thread is inside malloc() or free(). A signal's handler may ask.
bool is_in_allocator();

// How often any thread has yielded its CPU.
std::int64_t yields_so_far();
