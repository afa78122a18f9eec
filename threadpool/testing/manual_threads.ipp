// Chooses which of a ManualPool's workers moves next.

#include <algorithm>
#include <new>
#include <utility>

#include "manual_threads.hh"

namespace threadpool::detail {

std::error_code ManualThreads::start(WorkerRecord& record) {
    const Lock lock(mutex_);
    newcomers_.push(record);
    has_newcomer_.set(true);
    return {};
}

void ManualThreads::add_timers(const std::shared_ptr<TimerQueue>& timers) {
    const auto has_gone = [](const std::weak_ptr<TimerQueue>& one) { return one.expired(); };
    timers_.erase(std::remove_if(timers_.begin(), timers_.end(), has_gone), timers_.end());
    timers_.push_back(timers);
}

bool ManualThreads::step() noexcept {
    if (pool_.is_forked_child()) return false;
    if (fire_timer()) return true;
    for (;;) {
        if (Dependents* const others = pool_.shutdown().dependents()) others->clear_if_unattended();
        Seat* const seat = choose_seat();
        if (!seat) return false;
        if (move(*seat)) return true;
    }
}

// A timer may add to the list.
bool ManualThreads::fire_timer() noexcept {
    for (std::size_t next = 0; next < timers_.size();) {
        const std::shared_ptr<TimerQueue> timers = timers_[next++].lock();
        if (timers && timers->fire_one()) return true;
    }
    return false;
}

Ticks ManualThreads::time_to_next_timer() const noexcept {
    Ticks least = never;
    for (const std::weak_ptr<TimerQueue>& listed : timers_) {
        const std::shared_ptr<TimerQueue> timers = listed.lock();
        const Ticks first = timers && !timers->is_forked_child() ? timers->first_time() : never;
        if (first != never) least = std::min(least, std::max(first, timers->now()) - timers->now());
    }
    return least;
}

// Another thread may help the pool too, and must leave the workers alone.
void ManualThreads::interleave() {
    if (!ManualDriver::drives(&pool_)) return;
    const FreshThread fresh;
    while (choose(3) != 0) {
        Seat* const seat = choose_seat();
        if (!seat) return;
        move(*seat);
    }
}

void ManualThreads::seat_newcomers() noexcept {
    while (has_newcomer_.get()) {
        WorkerRecord* record = nullptr;
        {
            const Lock lock(mutex_);
            record = newcomers_.pop_oldest();
            has_newcomer_.set(!newcomers_.empty());
        }
        THREADPOOL_DETAIL_TRY {
            seats_.push_back(std::make_unique<Seat>(pool_, *record));
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            static_cast<void>(start(*record));
            return;
        }
    }
}

// It is null if no move would do anything. With one worker it takes the newest, so that a spare is
// the one to retire.
ManualThreads::Seat* ManualThreads::choose_seat() noexcept {
    if (pool_.is_forked_child()) return nullptr;
    seat_newcomers();
    const bool has_news = pool_.backlog().runnable() != 0 || pool_.workers().should_shrink();
    const auto can_move = [has_news](const std::unique_ptr<Seat>& seat) {
        return !seat->is_moving && (seat->state != Worker::State::idle || has_news);
    };
    const auto count = std::count_if(seats_.begin(), seats_.end(), can_move);
    std::size_t to_skip = choose(static_cast<std::size_t>(count));
    for (auto seat = seats_.rbegin(); seat != seats_.rend(); ++seat) {
        if (!can_move(*seat)) continue;
        if (to_skip == 0) return seat->get();
        --to_skip;
    }
    return nullptr;
}

// Returns true if it ran a task. That may have destroyed the pool, and then no other move comes, so
// the worker retires in this one.
bool ManualThreads::move(Seat& seat) noexcept {
    const bool runs = seat.state == Worker::State::running;
    seat.is_moving = true;
    seat.worker.act_as_worker([&] {
        if (runs) seat.state = seat.worker.step(seat.state);
        if (pool_.is_forked_child()) return;
        if (!runs || pool_.life().is_over()) seat.state = take_task(seat.worker);
    });
    if (pool_.is_forked_child()) return runs;
    if (seat.state == Worker::State::retired) {
        retire(seat);
    } else {
        seat.is_moving = false;
    }
    return runs;
}

// A worker that the pool has too many of retires, since there is no thread to park.
Worker::State ManualThreads::take_task(Worker& worker) noexcept {
    Worker::State state = worker.resume_looking();
    while (state == Worker::State::looking || state == Worker::State::watching) {
        state = worker.step(state);
    }
    if (state != Worker::State::idle) return state;
    if (pool_.workers().should_shrink()) return worker.retire();
    worker.stop_looking();
    return state;
}

void ManualThreads::retire(Seat& seat) noexcept {
    WorkerRecord& record = seat.record;
    seat.worker.act_as_worker([this] {
        ThreadContext::current().worker = nullptr;
        pool_.shutdown().on_worker_leaving();
    });
    const auto found = std::find_if(seats_.begin(), seats_.end(),
                                    [&seat](const auto& one) { return one.get() == &seat; });
    seats_.erase(found);
    pool_.waker().end_request(record);
}

// The numbers are those of Steele, Lea and Flood's SplitMix64.
std::size_t ManualThreads::choose(std::size_t count) const noexcept {
    if (count < 2 || pool_.workers().max_threads() == 1 || !ManualDriver::drives(&pool_)) return 0;
    random_ += 0x9E3779B97F4A7C15U;
    std::uint64_t bits = random_;
    bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27U) * 0x94D049BB133111EBU;
    return static_cast<std::size_t>((bits ^ bits >> 31U) % count);
}

}  // namespace threadpool::detail
