#include "checker.hh"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "races.hh"

// Not relacy.hpp, which redefines new, delete and the pthread functions. The order matters.
// clang-format off
#include <relacy/base.hpp>
#include <relacy/context.hpp>
#include <relacy/context_base_impl.hpp>
#include <relacy/atomic.hpp>
#include <relacy/atomic_fence.hpp>
#include <relacy/var.hpp>
#include <relacy/stdlib/mutex.hpp>
#include <relacy/stdlib/condition_variable.hpp>
#include <relacy/stdlib/event.hpp>
#include <relacy/stdlib/semaphore.hpp>
// clang-format on

namespace model {
namespace {

using Time = std::chrono::steady_clock::time_point;

struct Object {
    const Handle* owner = nullptr;  // Null once that is destroyed.
    std::optional<rl::atomic<std::uint64_t>> word;
    std::optional<rl::var<int>> data;
    std::optional<rl::mutex> mutex;
    std::optional<rl::condition_variable> condition;
    unsigned notifications = 0;
    std::vector<void*> pointers;
};

std::vector<std::pair<void (*)(), void (*)()>>& globals() {
    static std::vector<std::pair<void (*)(), void (*)()>> makers_and_destroyers;
    return makers_and_destroyers;
}

// One run of a scenario.
struct Run : rl::test_suite<Run, 1> {
    static constexpr rl::thread_id_t dynamic_thread_count = most_threads - 1;
    static inline const Scenario* scenario = nullptr;
    static inline rl::scheduler_type_e search = rl::sched_random;
    static inline Run* current = nullptr;

    // Relacy's allocator would double the search at every free().
    struct PlainAllocator : rl::context {
        static void use() { rl::ctx().*& PlainAllocator::disable_alloc_ = 1; }
    };

    void thread(unsigned /*index*/) {
        detects_races = false;  // A run that failed has left it set.
        RaceDetector::instance().reset();
        detects_races = search != rl::sched_bound;
        if (rl::ctx().is_random_sched()) choose_schedule();
        thread_started();
        for (const auto& global : globals()) global.first();
        (*scenario)();
        thread_ended();
    }

    void choose_schedule() {
        steps_per_turn = 1U << (2 * rl::rand(4));
        if (steps_per_turn > 4) stall_salt = 1 + rl::rand(1U << 16U);
    }

    // In some runs a thread is held up for long, at a few lines of the source. So a line that is
    // seldom reached has the same chance as one in a loop.
    void stall_at(Place place) const {
        constexpr std::uint64_t one_in = 24;
        constexpr unsigned most_turns = 60;
        const std::uint64_t hash = std::uint64_t{place.line + 1} * stall_salt * 0x9E3779B97F4A7C15U;
        if (stall_salt == 0 || running == 1) return;
        if ((hash >> 32U) % one_in != 0 || rl::rand(2) == 0) return;
        for (unsigned turns = rl::rand(most_turns); turns != 0; --turns) rl::ctx().sched();
    }

    void thread_started() {
        static std::uint64_t threads = 0;
        serials[rl::thread_index()] = ++threads;
    }

    // Relacy ends a run by starting the unused threads, and would try them in every order.
    void thread_ended() {
        if (--running == 0 && started < most_threads) spawn([] {});
    }

    void after() const {
        detects_races = false;
        for (const auto& global : globals()) global.second();
        for (const Object& object : storage) require(object.owner == nullptr);
    }

    const bool begun = (PlainAllocator::use(), current = this, true);
    std::deque<Object> storage;
    std::vector<Object*> objects;  // Quicker to index.
    std::array<std::function<void()>, most_threads> bodies;
    std::array<std::uint64_t, most_threads> serials{};
    std::size_t started = 1;
    std::size_t running = 1;
    unsigned steps_per_turn = 1;
    std::uint64_t stall_salt = 0;
    Time time;
};

Run& run() {
    return *Run::current;
}

rl::debug_info info(Place place) {
    return {"", place.file, place.line};
}

rl::memory_order translate(std::memory_order order) {
    if (order == std::memory_order_relaxed) return rl::mo_relaxed;
    if (order == std::memory_order_acquire) return rl::mo_acquire;
    if (order == std::memory_order_release) return rl::mo_release;
    return order == std::memory_order_acq_rel ? rl::mo_acq_rel : rl::mo_seq_cst;
}

// One step of a thread. A random search that may switch at every step almost never leaves a thread
// stalled for long, so most runs switch at only some.
class Step {
public:
    Step(const Handle& owner, std::size_t index, Place place)
        : owner_(owner), object_(*run().objects[index]), place_(place) {
        run().stall_at(place);
        if (run().steps_per_turn != 1 && rl::rand(run().steps_per_turn) != 0) {
            no_switch_.emplace(rl::ctx());
        }
    }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() { require(object_.owner == &owner_, place_); }

    Object* operator->() const { return &object_; }

private:
    const Handle& owner_;
    Object& object_;
    Place place_;
    std::optional<rl::preemption_disabler> no_switch_;
};

bool is_random_only() {
    return std::getenv("MODEL_RANDOM_ONLY") != nullptr;
}

bool is_long_form() {
    return std::getenv("MODEL_BOUNDED") != nullptr;
}

bool search(rl::test_params& params, const Scenario& scenario) {
    std::ostringstream report;
    std::ostream no_progress(nullptr);
    params.output_stream = &report;
    params.progress_stream = &no_progress;
    params.execution_depth_limit = 50'000;
    Run::scenario = &scenario;
    Run::search = params.search_type;
    const bool held = rl::simulate<Run>(params);
    detects_races = false;
    if (!held) std::cout << report.str();
    std::cout << rl::format(params.search_type) << ": " << params.stop_iteration << " runs"
              << std::endl;
    return held;
}

}  // namespace

bool holds_in_every_schedule(const Scenario& scenario) {
    rl::test_params params;
    params.search_type = rl::sched_full;
    return is_random_only() ? holds_in_random_schedules(scenario) : search(params, scenario);
}

bool holds_in_long_search(const Scenario& scenario) {
    return is_long_form() ? holds_in_every_schedule(scenario) : holds_in_random_schedules(scenario);
}

bool holds_with_preemptions(unsigned most, const Scenario& scenario) {
    rl::test_params params;
    params.search_type = rl::sched_bound;
    params.context_bound = most;
    return (!is_long_form() || search(params, scenario)) && holds_in_random_schedules(scenario);
}

bool holds_in_random_schedules(const Scenario& scenario) {
    const char* runs = std::getenv("MODEL_RUNS");
    rl::test_params params;
    params.iteration_count = runs ? std::stoull(runs) : 5'000;
    return search(params, scenario);
}

bool with_each_run(void (*make)(), void (*destroy)()) {
    globals().emplace_back(make, destroy);
    return true;
}

void require(bool condition, Place place) noexcept {
    if (!condition) rl::ctx().fail_test("", rl::test_result_user_assert_failed, info(place));
}

ThreadClock current_clock() noexcept {
    if (!rl::is_ctx() || !rl::ctx().threadx_) return {};
    return {rl::thread_index(), rl::ctx().threadx_->acq_rel_order_};
}

void fail_for_race(const char* what, const void* earlier, const void* later) noexcept {
    detects_races = false;
    Dl_info program{};
    dladdr(later, &program);
    const auto offset = [base = static_cast<const char*>(program.dli_fbase)](const void* code) {
        return static_cast<const char*>(code) - 1 - base;
    };
    std::cout << what << " (addr2line -Cipe " << program.dli_fname << std::hex << ' '
              << offset(earlier) << ' ' << offset(later) << std::dec << ")\n";
    rl::ctx().fail_test("", rl::test_result_data_race, info({}));
}

unsigned choose(unsigned count) noexcept {
    return rl::rand(count);
}

void spawn(std::function<void()> body) noexcept {
    require(run().started < most_threads);
    ++run().running;
    std::function<void()>& slot = run().bodies[run().started++];
    slot = std::move(body);
    const auto start = [](void* argument) -> void* {
        run().thread_started();
        std::exchange(*static_cast<std::function<void()>*>(argument), nullptr)();
        run().thread_ended();
        return nullptr;
    };
    rl::ctx().create_thread(start, &slot);
}

std::size_t thread_index() noexcept {
    return rl::thread_index();
}

std::uint64_t thread_serial() noexcept {
    return run().serials[thread_index()];
}

void fence(std::memory_order order, Place place) noexcept {
    ++rl::ctx().threadx_->own_acq_rel_order_;  // See ThreadClock.
    rl::atomic_thread_fence(translate(order), info(place));
}

void yield() noexcept {
    rl::ctx().yield(1, info({}));
}

Time now() noexcept {
    return run().time += std::chrono::nanoseconds(600);
}

void pass_time_until(Time time) noexcept {
    run().time = std::max(run().time, time);
}

Handle::Handle() noexcept : index_(run().objects.size()) {
    run().objects.emplace_back(&run().storage.emplace_back())->owner = this;
}

Handle::~Handle() {
    run().objects[checked_index({})]->owner = nullptr;
}

std::size_t Handle::checked_index(Place place) const noexcept {
    require(index_ < run().objects.size() && run().objects[index_]->owner == this, place);
    return index_;
}

Word::Word(std::uint64_t value) noexcept {
    const rl::preemption_disabler no_switch(rl::ctx());
    run().objects.back()->word.emplace().store(value, rl::mo_relaxed, info({}));
}

std::uint64_t Word::load(std::memory_order order, Place place) const noexcept {
    return Step(*this, checked_index(place), place)->word->load(translate(order), info(place));
}

void Word::store(std::uint64_t value, std::memory_order order, Place place) noexcept {
    Step(*this, checked_index(place), place)->word->store(value, translate(order), info(place));
}

std::uint64_t Word::exchange(std::uint64_t value, std::memory_order order, Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    return step->word->exchange(value, translate(order), info(place));
}

bool Word::compare_exchange(std::uint64_t& expected, std::uint64_t value, std::memory_order order,
                            std::memory_order on_failure, Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    return step->word->compare_exchange_strong(expected, value, translate(order), info(place),
                                               translate(on_failure), info(place));
}

std::uint64_t Word::fetch_add(std::uint64_t amount, std::memory_order order, Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    return step->word->fetch_add(amount, translate(order), info(place));
}

std::uint64_t Word::fetch_or(std::uint64_t mask, std::memory_order order, Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    return step->word->fetch_or(mask, translate(order), info(place));
}

std::uint64_t Word::fetch_xor(std::uint64_t mask, std::memory_order order, Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    return step->word->fetch_xor(mask, translate(order), info(place));
}

Data::Data() noexcept {
    run().objects.back()->data.emplace(0);
}

int Data::get(Place place) const noexcept {
    return (*run().objects[checked_index(place)]->data)(info(place)).load();
}

void Data::set(int value, Place place) noexcept {
    (*run().objects[checked_index(place)]->data)(info(place)).store(value);
}

void Pointers::push(void* pointer) noexcept {
    run().objects[checked_index({})]->pointers.push_back(pointer);
}

void* Pointers::pop() noexcept {
    std::vector<void*>& pointers = run().objects[checked_index({})]->pointers;
    void* const oldest = pointers.front();
    pointers.erase(pointers.begin());
    return oldest;
}

std::size_t Pointers::size() const noexcept {
    return run().objects[checked_index({})]->pointers.size();
}

Mutex::Mutex() noexcept {
    run().objects.back()->mutex.emplace();
}

void Mutex::lock(Place place) noexcept {
    Step(*this, checked_index(place), place)->mutex->lock(info(place));
}

bool Mutex::try_lock(Place place) noexcept {
    if (!rl::ctx().is_random_sched()) return lock(place), true;
    return Step(*this, checked_index(place), place)->mutex->try_lock(info(place));
}

// Another thread may run before the unlock, and must not destroy the mutex then.
void Mutex::unlock(Place place) noexcept {
    if (run().steps_per_turn == 1 || rl::rand(run().steps_per_turn) == 0) rl::ctx().sched();
    const rl::preemption_disabler no_switch(rl::ctx());
    run().objects[checked_index(place)]->mutex->unlock(info(place));
}

Condition::Condition() noexcept {
    run().objects.back()->condition.emplace();
}

bool Condition::wait(Mutex& mutex, bool timed, Place place) noexcept {
    rl::condition_variable& condition = *run().objects[checked_index(place)]->condition;
    rl::mutex& lock = *run().objects[mutex.checked_index(place)]->mutex;
    if (!timed) {
        condition.wait(lock, info(place));
        return true;
    }
    if (rl::ctx().is_random_sched()) return condition.wait_for(lock, 0, info(place));
    // Relacy's other searches can resume a finished thread if one waits with a timer. There the
    // wait lasts one yield. It expires, but may not if it was notified meanwhile.
    const unsigned& notifications = run().objects[checked_index(place)]->notifications;
    const unsigned before = notifications;
    mutex.unlock(place);
    yield();
    mutex.lock(place);
    return notifications != before && choose(2) == 0;
}

void Condition::notify_one(Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    ++step->notifications;
    step->condition->notify_one(info(place));
}

void Condition::notify_all(Place place) noexcept {
    const Step step(*this, checked_index(place), place);
    ++step->notifications;
    step->condition->notify_all(info(place));
}

}  // namespace model
