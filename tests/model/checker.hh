// The model checker, Relacy, behind an interface that lets none of its macros out.
//
// A scenario is an ordinary function. It is run again and again, on simulated threads, with another
// interleaving each time, and with loads that return any value the C++ memory model allows. It
// fails on a deadlock, a livelock, a false require(), a race on any memory, a use after free, or a
// primitive that is leaked or is used after its destruction. Then the steps that led there are
// printed.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace model {

using Scenario = std::function<void()>;

// Each is true if no run failed. With $MODEL_RANDOM_ONLY, each is only the random search.

bool holds_in_every_schedule(const Scenario& scenario);

// Seeds 1 to $MODEL_RUNS.
bool holds_in_random_schedules(const Scenario& scenario);

// The random ones, or every schedule with $MODEL_BOUNDED.
bool holds_in_long_search(const Scenario& scenario);

// The random ones. With $MODEL_BOUNDED, it first tries every schedule with at most that many
// preemptions.
bool holds_with_preemptions(unsigned most, const Scenario& scenario);

// The rest is for use inside a scenario.

struct Place {
    Place(const char* in_file = __builtin_FILE(), unsigned at_line = __builtin_LINE()) noexcept
        : file(in_file), line(at_line) {}

    const char* file;
    unsigned line;
};

void require(bool condition, Place place = {}) noexcept;

// A number below `count`. The search tries each.
unsigned choose(unsigned count) noexcept;

inline constexpr std::size_t most_threads = 10;  // In one run, the first included.
void spawn(std::function<void()> body) noexcept;
std::size_t thread_index() noexcept;
std::uint64_t thread_serial() noexcept;  // Unlike the index, it is never used again.
void fence(std::memory_order order, Place place) noexcept;
void yield() noexcept;

// Time passes only when it is read, or is waited for.
std::chrono::steady_clock::time_point now() noexcept;
void pass_time_until(std::chrono::steady_clock::time_point time) noexcept;

// Has `make` called before each run, and `destroy` after it. Call it before the first.
bool with_each_run(void (*make)(), void (*destroy)());

// Stands for one of the checker's objects, which outlives it in order to see a late use.
class Handle {
public:
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

protected:
    Handle() noexcept;
    ~Handle();

    std::size_t checked_index(Place place) const noexcept;

private:
    std::size_t index_;
};

class Word : Handle {
public:
    explicit Word(std::uint64_t value) noexcept;
    std::uint64_t load(std::memory_order order, Place place) const noexcept;
    void store(std::uint64_t value, std::memory_order order, Place place) noexcept;
    std::uint64_t exchange(std::uint64_t value, std::memory_order order, Place place) noexcept;
    bool compare_exchange(std::uint64_t& expected, std::uint64_t value, std::memory_order order,
                          std::memory_order on_failure, Place place) noexcept;
    std::uint64_t fetch_or(std::uint64_t mask, std::memory_order order, Place place) noexcept;
    std::uint64_t fetch_xor(std::uint64_t mask, std::memory_order order, Place place) noexcept;
    std::uint64_t fetch_add(std::uint64_t amount, std::memory_order order, Place place) noexcept;
};

// A plain variable, which starts at 0, and whose accesses are among the steps printed.
class Data : Handle {
public:
    Data() noexcept;
    int get(Place place = {}) const noexcept;
    void set(int value, Place place = {}) noexcept;
};

// A queue that the checker neither schedules nor checks for races.
class Pointers : Handle {
public:
    void push(void* pointer) noexcept;
    void* pop() noexcept;
    std::size_t size() const noexcept;
};

class Mutex : Handle {
public:
    Mutex() noexcept;
    void lock(Place place = {}) noexcept;
    void unlock(Place place = {}) noexcept;

    // In a random search it can fail, even for no reason. In the others it blocks, which takes far
    // fewer schedules.
    bool try_lock(Place place = {}) noexcept;

private:
    friend class Condition;
};

class Condition : Handle {
public:
    Condition() noexcept;
    bool wait(Mutex& mutex, bool timed, Place place = {}) noexcept;  // False if it timed out.
    void notify_one(Place place = {}) noexcept;
    void notify_all(Place place = {}) noexcept;
};

}  // namespace model
