// Chooses which of a ManualPool's workers moves next.

#include <algorithm>
#include <new>
#include <utility>

#include "manual_threads.hh"

namespace threadpool::detail {

std::error_code ManualThreads::start(WorkerSlot& slot) {
    const Lock lock(mutex_);
    newcomers_.push(slot);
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
    if (ring_timer()) return true;
    for (;;) {
        if (Dependents* const others = pool_.shutdown().dependents()) others->clear_if_unattended();
        Seat* const seat = choose_seat();
        if (!seat) return false;
        if (give_turn(*seat)) return true;
    }
}

// A timer may add to the list.
bool ManualThreads::ring_timer() noexcept {
    for (std::size_t next = 0; next < timers_.size();) {
        const std::shared_ptr<TimerQueue> timers = timers_[next++].lock();
        if (timers && timers->ring_one()) return true;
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
    while (Seat* const seat = choose(3) != 0 ? choose_seat() : nullptr) give_turn(*seat);
}

void ManualThreads::seat_newcomers() noexcept {
    while (has_newcomer_.get()) {
        WorkerSlot* slot = nullptr;
        {
            const Lock lock(mutex_);
            slot = newcomers_.pop_oldest();
            has_newcomer_.set(!newcomers_.empty());
        }
        THREADPOOL_DETAIL_TRY {
            seats_.push_back(std::make_unique<Seat>(pool_, *slot));
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return static_cast<void>(start(*slot));
        }
    }
}

// It is null if no turn would do anything. With one worker it takes the newest, so that a spare is
// the one to retire.
ManualThreads::Seat* ManualThreads::choose_seat() noexcept {
    if (pool_.is_forked_child()) return nullptr;
    seat_newcomers();
    const bool has_news = pool_.backlog().runnable() != 0 || pool_.workers().should_shrink();
    const auto can_move = [has_news](const std::unique_ptr<Seat>& seat) {
        return seat->state != Seat::State::busy && (seat->state != Seat::State::idle || has_news);
    };
    std::size_t skipped =
        choose(static_cast<std::size_t>(std::count_if(seats_.begin(), seats_.end(), can_move)));
    const auto found = std::find_if(seats_.rbegin(), seats_.rend(), [&](const auto& seat) {
        return can_move(seat) && skipped-- == 0;
    });
    return found != seats_.rend() ? found->get() : nullptr;
}

// Returns true if it ran a task. That may have destroyed the pool, and then no other turn comes.
bool ManualThreads::give_turn(Seat& seat) noexcept {
    const bool runs = std::exchange(seat.state, Seat::State::busy) == Seat::State::has_task;
    bool has_task = false;
    seat.worker.take_turn([&] {
        if (runs) seat.worker.run();
        if (pool_.is_forked_child()) return;
        if (!runs || pool_.life().is_over()) has_task = seat.worker.take();
    });
    seat.state = has_task ? Seat::State::has_task : runs ? Seat::State::looking : Seat::State::idle;
    if (seat.slot.state.load(std::memory_order_relaxed) == WorkerSlot::State::retiring)
        retire(seat);
    return runs;
}

void ManualThreads::retire(Seat& seat) noexcept {
    WorkerSlot& slot = seat.slot;
    seat.state = Seat::State::busy;
    seat.worker.take_turn([this] {
        ThreadContext::current().slot = nullptr;
        pool_.shutdown().on_worker_leaving();
    });
    const auto found = std::find_if(seats_.begin(), seats_.end(),
                                    [&seat](const auto& one) { return one.get() == &seat; });
    seats_.erase(found);
    pool_.waker().end_request(slot);
}

// The numbers are those of Steele, Lea and Flood's SplitMix64.
std::size_t ManualThreads::choose(std::size_t count) const noexcept {
    if (count < 2 || pool_.workers().max_threads() == 1 || !ManualDriver::drives(&pool_)) return 0;
    std::uint64_t bits = random_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27U) * 0x94D049BB133111EBU;
    return static_cast<std::size_t>((bits ^ bits >> 31U) % count);
}

}  // namespace threadpool::detail
