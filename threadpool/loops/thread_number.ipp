// The numbers by which a PerThread knows threads. A new thread takes over a dead one's number, and
// so its values.

#include <atomic>
#include <cstdint>
#include <utility>

#include "../os/os.hh"
#include "../per_thread.hh"

namespace threadpool::detail {

namespace {

// The list only grows, and has no lock, so a fork(2) cannot catch it half changed.
struct ThreadNumber {
    std::uint64_t value = 0;
    ThreadNumber* next = nullptr;

    // Its release and acquire order a dead thread's writes before those of its heir.
    std::atomic<bool> is_taken{true};
};

std::atomic<ThreadNumber*> thread_numbers{nullptr};
thread_local ThreadNumber* own_number = nullptr;

void delete_thread_numbers() noexcept {
    ThreadNumber* number = thread_numbers.exchange(nullptr);
    while (number) delete std::exchange(number, number->next);
}

ThreadNumber* take_thread_number() {
    for (ThreadNumber* number = thread_numbers; number; number = number->next) {
        if (!number->is_taken && !number->is_taken.exchange(true)) return number;
    }
    auto* const added = new ThreadNumber;
    added->next = thread_numbers;
    do {
        added->value = added->next ? added->next->value + 1 : 0;
    } while (!thread_numbers.compare_exchange_weak(added->next, added));
    if (added->value == 0) os::at_unload(delete_thread_numbers);
    return added;
}

struct NumberRelease {
    NumberRelease() = default;
    NumberRelease(const NumberRelease&) = delete;
    NumberRelease& operator=(const NumberRelease&) = delete;
    ~NumberRelease() { std::exchange(own_number, nullptr)->is_taken = false; }
};

}  // namespace

// A thread_local's destructor may ask again after the release. That thread keeps its second number
// for good, since it may still be using the value.
std::uint64_t thread_number() {
    if (!own_number) {
        own_number = take_thread_number();
        thread_local const NumberRelease at_thread_exit;
    }
    return own_number->value;
}

}  // namespace threadpool::detail
