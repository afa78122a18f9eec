#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "../../detail/errors.hh"
#include "../../detail/no_destructor.hh"
#include "../../timers.hh"
#include "../stop/named_thread.hh"
#include "timer_queue.hh"

namespace threadpool::detail {
namespace {

// When to read `clock` again, which says `now`.
Deadline next_look(ReadClock clock, Ticks time, Ticks now) noexcept {
    using std::chrono::nanoseconds;
    if (time == never) return no_deadline;
    if (!clock) return Deadline(std::chrono::ceil<Deadline::duration>(nanoseconds(time)));
    const std::chrono::duration<double, std::nano> left(static_cast<double>(time) -
                                                        static_cast<double>(now));
    return soon_enough(deadline_after(left, Clock::now()), Clock::now());
}

}  // namespace

class TimerQueue::Thread final : public os::ThreadBody {
public:
    explicit Thread(std::shared_ptr<TimerQueue> queue) noexcept : queue_(std::move(queue)) {}

    void run() override {
        queue_->settings_.apply(0);
        ThreadSettings::sharpen_timeouts();
        run_named("timers", [this] { queue_->serve(); });
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (queue_->is_forked_child()) return keep_for_ever(std::move(queue_));
        const Lock lock(queue_->mutex_);
        queue_->exited_.swap(self);
        queue_->has_thread_ = false;
        queue_->changed_.notify_all();
    }

private:
    std::shared_ptr<TimerQueue> queue_;
};

void TimerQueue::add(Alarm& alarm, ReadClock clock, Ticks time) {
    bool must_wake = false;
    {
        const Lock lock(mutex_);
        if (!closed_ && !has_thread_) {
            os::throw_unless_started(
                detail::start_worker_thread(std::make_unique<Thread>(shared_from_this()), 0));
            has_thread_ = true;
        }
        TimerHeap& heap = heap_of(clock);
        heap.push(alarm, time);
        if (&heap.first() != &alarm) return;
        heap.next_reading = no_waiting;
        must_wake = look_by(clock ? no_waiting : next_look(nullptr, time, 0), &alarm);
    }
    if (must_wake) changed_.notify_all();
}

bool TimerQueue::move(Alarm& alarm, Ticks time) noexcept {
    const Lock lock(mutex_);
    if (!alarm.heap_) return false;
    alarm.heap_->move(alarm, time);
    if (look_by(next_look(nullptr, time, 0), &alarm)) changed_.notify_all();
    return true;
}

bool TimerQueue::remove(Alarm& alarm) noexcept {
    if (is_forked_child()) return false;
    const Lock lock(mutex_);
    if (!alarm.heap_) return false;
    alarm.heap_->remove(alarm);
    return true;
}

// A function's destructor may set timers, and those are dropped in their turn. Callbacks may wait
// for a sleep, and may set more too.
void TimerQueue::close() noexcept {
    os::ExitedThread exited;
    {
        const Blocking blocking;
        const Lock lock(mutex_);
        closed_ = true;
        changed_.notify_all();
        while (has_thread_ && Offloader::current() != offloader_.get())
            mutex_.wait_until(changed_, no_deadline);
        exited.swap(exited_);
    }
    drop_alarms();
    offloader_->close();
    drop_alarms();
}

void TimerQueue::drop_alarms() noexcept {
    for (;;) {
        Alarm* alarm = nullptr;
        {
            const Lock lock(mutex_);
            const auto heap = std::find_if_not(heaps_.begin(), heaps_.end(),
                                               [](const TimerHeap& one) { return one.empty(); });
            if (heap == heaps_.end()) return;
            alarm = &heap->first();
            heap->remove(*alarm);
            if (!alarm->try_pin()) continue;
        }
        alarm->on_close();
    }
}

void TimerQueue::serve() noexcept {
    Offloader::current() = offloader_.get();
    while (!is_forked_child() && sleep(offloader_->supervise())) {
        for (std::size_t index = 0; TimerHeap* const heap = heap_at(index); ++index) {
            const std::optional<Ticks> now = read_clock(*heap);
            while (now && ring_first(*heap, *now)) {
                if (is_forked_child()) return;
            }
        }
    }
    Offloader::current() = nullptr;
}

// It is null past the last.
TimerHeap* TimerQueue::heap_at(std::size_t index) noexcept {
    const Lock lock(mutex_);
    return index < heaps_.size() ? &*std::next(heaps_.begin(), static_cast<std::ptrdiff_t>(index))
                                 : nullptr;
}

// A user's clock is user code. The result is empty until another thread has read that.
std::optional<Ticks> TimerQueue::read_clock(TimerHeap& heap) noexcept {
    if (!heap.clock) return steady_ticks();
    if (heap.clock == read_system_clock) return read_system_clock();
    {
        const Lock lock(mutex_);
        if (heap.reading) return std::exchange(heap.reading, std::nullopt);
        if (heap.is_being_read || heap.first_time() == never) return std::nullopt;
        if (Clock::now() < heap.next_reading) return look_by(heap.next_reading), std::nullopt;
        heap.is_being_read = true;
        heap.next_reading = no_deadline;
    }
    offload([self = shared_from_this(), &heap] {
        const Ticks now = heap.clock();
        const Lock lock(self->mutex_);
        heap.reading = now;
        heap.is_being_read = false;
        if (self->look_by(no_waiting)) self->changed_.notify_all();
    });
    return std::nullopt;
}

// False if none is due.
bool TimerQueue::ring_first(TimerHeap& heap, Ticks now) noexcept {
    Alarm* alarm = nullptr;
    {
        const Lock lock(mutex_);
        const Ticks time = heap.first_time();
        if (closed_ || time == never || time > now) {
            const Deadline next = next_look(heap.clock, time, now);
            const bool is_users = heap.clock && heap.clock != read_system_clock;
            look_by(is_users ? heap.next_reading = std::min(heap.next_reading, next) : next,
                    heap.empty() ? nullptr : &heap.first());
            return false;
        }
        alarm = &heap.first();
        alarm->kind_ == Alarm::Kind::repeating ? heap.move(*alarm, never) : heap.remove(*alarm);
        if (!alarm->try_pin()) return true;
    }
    alarm->ring();
    return true;
}

// It wakes by `latest` too, though not early. It is false once the queue is closed.
bool TimerQueue::sleep(Deadline latest) noexcept {
    Deadline due;
    {
        const Lock lock(mutex_);
        // The thread is idle here.
        while (!closed_ && Clock::now() < wakeup()) {
            if (mutex_.wait_until(changed_, std::min(wakeup(), latest))) continue;
            if (latest < wakeup()) return !closed_;
            if (wakes_early_) early_.learn(Clock::now() > next_look_);
        }
        if (closed_) return false;
        due = std::exchange(next_look_, no_deadline);
    }
    if (Clock::now() < due) spin_until(due, [] { return false; });
    return true;
}

TimerHeap& TimerQueue::heap_of(ReadClock clock) {
    const auto found = std::find_if(heaps_.begin(), heaps_.end(),
                                    [clock](const TimerHeap& heap) { return heap.clock == clock; });
    return found != heaps_.end() ? *found : heaps_.emplace_back(clock);
}

// True if the thread must be woken for that.
bool TimerQueue::look_by(Deadline time, const Alarm* alarm) noexcept {
    if (time >= next_look_) return false;
    next_look_ = time;
    wakes_early_ = alarm && alarm->kind_ != Alarm::Kind::deadline;
    return true;
}

Deadline TimerQueue::wakeup() const noexcept {
    return wakes_early_ ? early_.wakeup_for(next_look_) : next_look_;
}

Ticks read_system_clock() {
    return to_ticks(std::chrono::system_clock::now().time_since_epoch(), false);
}

void Alarm::set(ReadClock clock, Ticks time) {
    queue_->add(*this, clock, time);
}

bool Alarm::set_again(Ticks time) noexcept {
    return queue_->move(*this, time);
}

bool Alarm::unset() noexcept {
    return queue_->remove(*this);
}

bool Alarm::is_in_forked_child() const noexcept {
    return queue_->is_forked_child();
}

}  // namespace threadpool::detail

namespace threadpool {

Timers::Timers() : queue_(std::make_shared<detail::TimerQueue>()) {}

Timers::~Timers() {
    queue_->is_forked_child() ? detail::keep_for_ever(std::move(queue_)) : queue_->close();
}

detail::Ticks Timers::after_ticks(detail::Ticks delay) noexcept {
    return detail::later_by(detail::steady_ticks(), delay);
}

const std::shared_ptr<detail::TimerQueue>& Timers::checked_queue() const {
    if (queue_->is_forked_child()) {
        detail::throw_error(
            std::runtime_error("threadpool: a forked child needs a Timers of its own"));
    }
    return queue_;
}

}  // namespace threadpool
