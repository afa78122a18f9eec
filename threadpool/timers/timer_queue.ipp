// The timers' thread, and the calls that set its alarms.

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../stop/pending_set.hh"
#include "../timers.hh"
#include "timer_queue.hh"

namespace threadpool::detail {
namespace {

Ticks read_system_clock() {
    return to_ticks(std::chrono::system_clock::now().time_since_epoch(), false);
}

Deadline deadline_of(Ticks time) noexcept {
    return time == never
               ? no_deadline
               : Deadline(std::chrono::ceil<Deadline::duration>(std::chrono::nanoseconds(time)));
}

// When to read another clock again, which says `now`.
Deadline next_reading(Ticks time, Ticks now) noexcept {
    if (time == never) return no_deadline;
    const std::chrono::duration<double, std::nano> left(static_cast<double>(time) -
                                                        static_cast<double>(now));
    return soon_enough(deadline_after(left, Clock::now()), Clock::now());
}

}  // namespace

class TimerQueue::Thread final : public os::ThreadBody {
public:
    explicit Thread(std::shared_ptr<TimerQueue> queue) noexcept : queue_(std::move(queue)) {}

    void run() override {
        queue_->callbacks_->settings().apply_without_signals();
        ThreadSettings::sharpen_timeouts();
        reporting_errors([] { setup_thread("timers", ThreadPolicyType::regular); });
        queue_->serve();
        reporting_errors([] { teardown_thread(ThreadPolicyType::regular); });
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (queue_->is_forked_child()) {
            keep_for_ever(std::move(queue_));
            return;
        }
        const Lock lock(queue_->mutex_);
        queue_->exited_.swap(self);
        queue_->has_thread_.store(false, std::memory_order_relaxed);
        queue_->changed_.notify_all();
    }

private:
    std::shared_ptr<TimerQueue> queue_;
};

TimerHeap& TimerQueue::heap_for(Alarm::Kind kind, ReadClock clock) {
    if (!clock) return kind == Alarm::Kind::deadline ? deadlines_.local() : steady_;
    has_other_clock_.set_if_changed(true);
    const Lock lock(mutex_);
    const auto found = std::find_if(other_clocks_.begin(), other_clocks_.end(),
                                    [clock](const OtherClock& one) { return one.read == clock; });
    return found != other_clocks_.end() ? *found : other_clocks_.emplace_back(clock);
}

void TimerQueue::add(Alarm& alarm, Ticks time) {
    if (!has_thread_.load(std::memory_order_relaxed) && callbacks_) start_thread();
    os::in_foreground([&] {
        if (alarm.heap_.push(alarm, time)) on_new_first(alarm, time);
    });
}

bool TimerQueue::reset(Alarm& alarm, Ticks delay) noexcept {
    if (is_forked_child()) return false;
    const Ticks start =
        is_on_steady_clock(alarm) ? now() : static_cast<OtherClock&>(alarm.heap_).read();
    const Ticks time = later_by(start, delay);
    return os::in_foreground([&] {
        const bool is_moved = alarm.heap_.reset(alarm, time);
        if (is_moved) on_new_first(alarm, time);
        return is_moved;
    });
}

bool TimerQueue::repeat(Alarm& alarm, Ticks period) noexcept {
    return os::in_foreground([&] {
        const std::optional<Ticks> time = alarm.heap_.repeat(alarm, period, now());
        if (time) on_new_first(alarm, *time);
        return time.has_value();
    });
}

// This changes the heap and then reads the state. close() does the reverse, so one of the two lets
// the thread go.
bool TimerQueue::remove(Alarm& alarm) noexcept {
    if (is_forked_child()) return false;
    if (!os::in_foreground([&alarm] { return alarm.heap_.remove(alarm); })) return false;
    if (is_spent()) set_state(State::closed);
    return true;
}

void TimerQueue::start_thread() {
    const Lock lock(mutex_);
    if (has_thread_.load(std::memory_order_relaxed)) return;
    os::throw_unless_started(
        detail::start_worker_thread(std::make_unique<Thread>(shared_from_this()), 0));
    has_thread_.store(true, std::memory_order_relaxed);
}

bool TimerQueue::is_on_steady_clock(const Alarm& alarm) const noexcept {
    return alarm.kind_ == Alarm::Kind::deadline || &alarm.heap_ == &steady_;
}

void TimerQueue::on_new_first(const Alarm& alarm, Ticks time) noexcept {
    const bool is_deadline = alarm.kind_ == Alarm::Kind::deadline;
    const bool is_steady = is_on_steady_clock(alarm);
    if (is_steady && next_look() <= deadline_of(time)) return;
    {
        const Lock lock(mutex_);
        if (!is_steady) static_cast<OtherClock&>(alarm.heap_).next_reading = no_waiting;
        if (!look_by(is_steady ? deadline_of(time) : no_waiting, !is_deadline)) return;
    }
    changed_.notify_all();
}

// A function's destructor may set timers, and those are dropped in their turn. Callbacks may wait
// for a sleep, and may set more too.
void TimerQueue::close() noexcept {
    set_state(State::closing);
    await_thread(false);
    drop_timers();
    if (callbacks_ && Offloader::current() != &*callbacks_) callbacks_->wait();
    drop_timers();
    set_state(State::closed);

    // The thread joins the callbacks before it exits, so none of those can wait for it.
    if (callbacks_ && is_spent() && !callbacks_->is_own_thread()) await_thread(true);
}

void TimerQueue::set_state(State next) noexcept {
    const Lock lock(mutex_);
    state_.store(next, std::memory_order_seq_cst);
    changed_.notify_all();
}

// Waits until the thread is firing no alarm, or has exited. The thread cannot wait for itself.
void TimerQueue::await_thread(bool until_exit) noexcept {
    if (!callbacks_ || Offloader::current() == &*callbacks_) return;
    os::ExitedThread exited;
    const Blocking blocking;
    const Lock lock(mutex_);
    while (has_thread_.load(std::memory_order_relaxed) && (until_exit || is_firing_)) {
        mutex_.wait_until(changed_, no_deadline);
    }
    exited.swap(exited_);
}

TimerQueue::NextAlarm TimerQueue::next_alarm() noexcept {
    NextAlarm next{&steady_, is_open() ? steady_.first_time() : never};
    for (TimerHeap& heap : deadlines_) {
        const Ticks time = heap.first_time();
        if (time < next.time) next = {&heap, time};
    }
    return next;
}

// Whether no alarm will ever fire again.
bool TimerQueue::is_spent() noexcept {
    return state_.load(std::memory_order_seq_cst) == State::closed && first_time() == never;
}

void TimerQueue::drop_timers() noexcept {
    bool has_dropped = false;
    const auto drop_all = [&has_dropped](TimerHeap& heap) {
        while (Alarm* const alarm = heap.pop(never)) {
            alarm->on_close();
            has_dropped = true;
        }
    };
    do {
        has_dropped = false;
        drop_all(steady_);
        for (std::size_t index = 0; OtherClock* const clock = other_clock(index); ++index) {
            drop_all(*clock);
        }
    } while (has_dropped);
}

// It is null past the last.
TimerQueue::OtherClock* TimerQueue::other_clock(std::size_t index) noexcept {
    const Lock lock(mutex_);
    return index < other_clocks_.size()
               ? &*std::next(other_clocks_.begin(), static_cast<std::ptrdiff_t>(index))
               : nullptr;
}

// The system's clock does not follow a manual one, so a time on it becomes a delay. Real time
// passes between two calls, and must not let a timer pass one that was set for no later.
Ticks TimerQueue::from_system_time(Ticks time) {
    const Ticks system_now = read_system_clock();
    Ticks own = later_by(now(), std::max(time, system_now) - system_now);
    const Lock lock(mutex_);
    if (converted_at_ != now()) converted_.clear();
    converted_at_ = now();
    const auto later = converted_.upper_bound(time);
    if (later != converted_.begin()) own = std::max(own, std::prev(later)->second);
    converted_[time] = own;
    return own;
}

bool TimerQueue::fire_one() noexcept {
    const NextAlarm next = next_alarm();
    Alarm* alarm = next.time <= now() ? next.heap->pop(now()) : nullptr;
    for (std::size_t index = 0; !alarm && has_other_clock_.get(); ++index) {
        OtherClock* const other = other_clock(index);
        if (!other) break;
        if (other->first_time() != never) alarm = other->pop(std::min(other->read(), never - 1));
    }
    if (alarm) alarm->fire();
    return alarm != nullptr;
}

void TimerQueue::serve() noexcept {
    Offloader::current() = &*callbacks_;
    while (!is_forked_child() && sleep(callbacks_->supervise())) {
        fire_steady();
        for (std::size_t index = 0; is_open(); ++index) {
            OtherClock* const clock = other_clock(index);
            if (!clock) break;
            fire_other(*clock);
        }
    }
    Offloader::current() = nullptr;
    if (!is_forked_child()) callbacks_->join();
}

bool TimerQueue::is_open() const noexcept {
    return !is_forked_child() && state_.load(std::memory_order_relaxed) == State::open;
}

// Even when the thread is late, a timeout and the sleep behind it fire in the order of their times.
void TimerQueue::fire_steady() noexcept {
    for (const Ticks now = this->now(); !is_forked_child();) {
        const NextAlarm next = next_alarm();
        if (next.time > now) {
            const Lock lock(mutex_);
            look_by(deadline_of(next.time), next.heap == &steady_);
            return;
        }
        if (Alarm* const alarm = next.heap->pop(next.time)) alarm->fire();
    }
}

void TimerQueue::fire_other(OtherClock& clock) noexcept {
    const std::optional<Ticks> now = read(clock);
    if (!now) return;
    while (Alarm* const alarm = is_open() ? clock.pop(std::min(*now, never - 1)) : nullptr)
        alarm->fire();
    if (!is_open()) return;
    const Lock lock(mutex_);
    clock.next_reading = std::min(clock.next_reading, next_reading(clock.first_time(), *now));
    look_by(clock.next_reading, true);
}

// It is empty if there is nothing to do yet. A user's clock is user code, so another thread reads
// that.
std::optional<Ticks> TimerQueue::read(OtherClock& clock) noexcept {
    {
        const Lock lock(mutex_);
        if (clock.reading) return std::exchange(clock.reading, std::nullopt);
        if (clock.is_being_read || clock.first_time() == never) return std::nullopt;
        const bool is_system = clock.read == read_system_clock;
        if (!is_system && Clock::now() < clock.next_reading) {
            look_by(clock.next_reading, false);
            return std::nullopt;
        }
        clock.next_reading = no_deadline;
        if (is_system) return read_system_clock();
        clock.is_being_read = true;
    }
    offload([self = shared_from_this(), &clock] {
        const Ticks now = clock.read();
        const Lock lock(self->mutex_);
        clock.reading = now;
        clock.is_being_read = false;
        if (self->look_by(no_waiting, false)) self->changed_.notify_all();
    });
    return std::nullopt;
}

// It wakes by `latest` too, though not early. Returns false once the queue is spent.
bool TimerQueue::sleep(Deadline latest) noexcept {
    Deadline due;
    {
        const Lock lock(mutex_);
        is_firing_ = false;
        if (!is_open()) changed_.notify_all();
        // The thread is idle here.
        while (!is_spent() && Clock::now() < wakeup()) {
            if (mutex_.wait_until(changed_, std::min(wakeup(), latest))) continue;
            if (latest < wakeup()) {
                is_firing_ = true;
                return true;
            }
            if (wakes_early_) early_.learn(Clock::now() > next_look());
        }
        if (is_spent()) return false;
        is_firing_ = true;
        due = next_look();
        next_look_.store(no_deadline.time_since_epoch().count(), std::memory_order_seq_cst);
    }
    if (Clock::now() < due) spin_until(due, [] { return false; });
    return true;
}

Deadline TimerQueue::next_look() const noexcept {
    return Deadline(Deadline::duration(next_look_.load(std::memory_order_seq_cst)));
}

// Returns true if the thread must be woken for that.
bool TimerQueue::look_by(Deadline time, bool is_early) noexcept {
    if (time >= next_look()) return false;
    next_look_.store(time.time_since_epoch().count(), std::memory_order_seq_cst);
    wakes_early_ = is_early;
    return true;
}

Deadline TimerQueue::wakeup() const noexcept {
    return wakes_early_ ? early_.wakeup_for(next_look()) : next_look();
}

ReadClock system_clock_reader() noexcept {
    return read_system_clock;
}

Alarm::Alarm(std::shared_ptr<TimerQueue> queue, Kind kind, ReadClock clock)
    : queue_(std::move(queue)), heap_(queue_->heap_for(kind, clock)), kind_(kind) {}

void Alarm::set(Ticks time) {
    queue_->add(*this, time);
}

bool Alarm::reset(Ticks delay) noexcept {
    return queue_->reset(*this, delay);
}

bool Alarm::repeat(Ticks period) noexcept {
    return queue_->repeat(*this, period);
}

bool Alarm::unset() noexcept {
    return queue_->remove(*this);
}

const TimerQueue& Alarm::queue() const noexcept {
    return *queue_;
}

bool Alarm::is_in_forked_child() const noexcept {
    return queue_->is_forked_child();
}

}  // namespace threadpool::detail

namespace threadpool {

Timers::Timers() : queue_(std::make_shared<detail::TimerQueue>()) {}

Timers::~Timers() {
    if (queue_->is_forked_child()) {
        detail::keep_for_ever(std::move(queue_));
    } else {
        queue_->close();
    }
}

std::chrono::steady_clock::time_point Timers::now() const noexcept {
    return queue_->own_clock().now();
}

detail::Ticks Timers::after_ticks(detail::Ticks delay) const noexcept {
    return detail::later_by(queue_->now(), delay);
}

std::pair<detail::ReadClock, detail::Ticks> Timers::clock_for(detail::ReadClock clock,
                                                              detail::Ticks time) const {
    if (clock != detail::read_system_clock || !queue_->own_clock().is_manual())
        return {clock, time};
    return {nullptr, queue_->from_system_time(time)};
}

const std::shared_ptr<detail::TimerQueue>& Timers::checked_queue() const {
    if (queue_->is_forked_child()) {
        detail::throw_error(
            std::runtime_error("threadpool: a forked child needs a Timers of its own"));
    }
    return queue_;
}

}  // namespace threadpool
