// A timer's life, and the thread that submits it.

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "../../../thread.hh"
#include "../../detail/errors.hh"
#include "../../detail/no_destructor.hh"
#include "../../timers.hh"
#include "../sched/features.hh"
#include "../sched/scheduler.hh"
#include "timer_queue.hh"

namespace threadpool::detail {
namespace {

constexpr Ticks never = INT64_MAX;

Ticks steady_ticks() noexcept {
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

Ticks later_by(Ticks time, Ticks delay) noexcept {
    return delay >= never - time ? never : time + std::max<Ticks>(delay, 0);
}

// When to read `clock` again, which says `now`.
Deadline next_look(ReadClock clock, Ticks time, Ticks now) noexcept {
    using std::chrono::nanoseconds;
    if (time == never) return no_deadline;
    if (!clock) return Deadline(std::chrono::ceil<Deadline::duration>(nanoseconds(time)));
    const std::chrono::duration<double, std::nano> left(static_cast<double>(time) -
                                                        static_cast<double>(now));
    return soon_enough(deadline_after(left, Clock::now()), Clock::now());
}

struct ServedQueue {
    const TimerQueue* queue = nullptr;
};

// A timer that only makes a future ready.
class Alarm final : public TimerState {
public:
    Alarm() : TimerState(Executor()) {}

    Future<void> future() { return promise_->future(); }

private:
    bool is_alarm() const noexcept override { return true; }
    void call() override { promise_->set_value(); }
    void leave_context() noexcept override {}
    void destroy_call() noexcept override { promise_.reset(); }

    std::optional<Promise<void>> promise_{std::in_place};
};

}  // namespace

// One turn of a timer in its pool.
class TimerQueue::Task {
public:
    explicit Task(std::shared_ptr<TimerState> timer) noexcept : timer_(std::move(timer)) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task() { timer_->queue_->end_turn(*timer_, has_run_, may_repeat); }

    void operator()() {
        has_run_ = timer_->queue_->begin_run(*timer_);
        if (has_run_) timer_->call();
    }

    bool may_repeat = true;

private:
    bool has_run_ = false;
    std::shared_ptr<TimerState> timer_;
};

template <>
inline constexpr bool is_relocatable<TimerQueue::Task> = true;

class TimerQueue::Thread final : public os::ThreadBody {
public:
    explicit Thread(std::shared_ptr<TimerQueue> queue) noexcept : queue_(std::move(queue)) {}

    void run() override {
        per_thread<ServedQueue>().queue = queue_.get();
        queue_->settings_.apply(0);
        ThreadSettings::sharpen_timeouts();
        ignoring_errors([] { setup_thread("timers", ThreadPolicyType::regular); });
        queue_->serve();
        ignoring_errors([] { teardown_thread(ThreadPolicyType::regular); });
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (queue_->is_forked_child()) return keep_for_ever(std::move(queue_));
        const Lock lock(queue_->mutex_);
        queue_->exited_.swap(self);
        queue_->has_thread_ = false;
        queue_->changed_.notify_all();
    }

private:
    // The timers matter more than the thread's name, and there is no pool to tell.
    static void ignoring_errors(void (*hook)()) {
        THREADPOOL_DETAIL_TRY {
            hook();
        }
        THREADPOOL_DETAIL_CATCH(...) {
            caught_exception();
        }
    }

    std::shared_ptr<TimerQueue> queue_;
};

void TimerQueue::add(const std::shared_ptr<TimerState>& timer, ReadClock clock, Ticks time,
                     Ticks period) {
    if (is_forked_child()) {
        throw_error(std::runtime_error("threadpool: a forked child needs a Timers of its own"));
    }
    timer->queue_ = shared_from_this();
    timer->period_ = period;
    timer->beat_ = time;
    bool must_wake = false;
    {
        const Lock lock(mutex_);
        if (!closed_ && !has_thread_) {
            os::throw_unless_started(
                detail::start_worker_thread(std::make_unique<Thread>(timer->queue_), 0));
            has_thread_ = true;
        }
        TimerHeap& heap = heap_of(clock);
        heap.push(*timer, time);
        timer->self_ = timer;
        must_wake = &heap.first() == timer.get() &&
                    look_by(clock ? no_waiting : next_look(nullptr, time, 0));
    }
    if (must_wake) changed_.notify_all();
}

bool TimerQueue::cancel(TimerState& timer) noexcept {
    if (is_forked_child()) return false;
    Released released;
    {
        const Lock lock(mutex_);
        const TimerState::Stage last = std::exchange(timer.stage_, TimerState::Stage::ended);
        const bool was_due_again = timer.heap_ != nullptr;
        if (was_due_again) remove(timer, released);
        if (last == TimerState::Stage::ended) return false;
        if (last == TimerState::Stage::running) return was_due_again;
    }
    timer.destroy_call();
    return true;
}

// A function's destructor may set timers, and those are dropped in their turn.
void TimerQueue::close() noexcept {
    os::ExitedThread exited;
    {
        const Blocking blocking;
        const Lock lock(mutex_);
        closed_ = true;
        changed_.notify_all();
        while (has_thread_ && per_thread<ServedQueue>().queue != this) {
            mutex_.wait_until(changed_, no_deadline);
        }
        exited.swap(exited_);
    }
    for (;;) {
        Released released;
        {
            const Lock lock(mutex_);
            const auto heap = std::find_if_not(heaps_.begin(), heaps_.end(),
                                               [](const TimerHeap& one) { return one.empty(); });
            if (heap == heaps_.end()) return;
            TimerState& timer = heap->first();
            remove(timer, released);
            if (timer.stage_ != TimerState::Stage::pending) continue;
            timer.stage_ = TimerState::Stage::ended;
        }
        released.timer->destroy_call();
    }
}

// A clock is user code, so it is read under no lock.
void TimerQueue::serve() noexcept {
    while (!is_forked_child() && sleep()) {
        for (std::size_t index = 0;; ++index) {
            TimerHeap* heap = nullptr;
            {
                const Lock lock(mutex_);
                if (index == heaps_.size()) break;
                heap = &*std::next(heaps_.begin(), static_cast<std::ptrdiff_t>(index));
                if (heap->first_time() == never) continue;
            }
            const Ticks now = heap->clock ? heap->clock() : steady_ticks();
            while (submit_first(*heap, now)) {
                if (is_forked_child()) return;
            }
        }
    }
}

// False if none is due.
bool TimerQueue::submit_first(TimerHeap& heap, Ticks now) noexcept {
    Released turn;
    Priority priority;
    {
        const Lock lock(mutex_);
        const Ticks time = heap.first_time();
        if (closed_ || time == never || time > now) {
            look_by(next_look(heap.clock, time, now));
            return false;
        }
        TimerState& timer = heap.first();
        timer.stage_ = TimerState::Stage::submitted;
        priority = timer.priority_;
        if (timer.period_ == 0) {
            remove(timer, turn);
        } else {
            heap.move(timer, never);
            turn = {timer.self_, timer.where_};
        }
    }
    if (turn.timer->is_alarm()) return Task(std::move(turn.timer))(), true;
    QueuedTask queued;
    const Origin* const origin = turn.timer->origin_.get();
    Task& task = *queued.task.emplace<Task>(Cells{}, std::move(turn.timer));
    if (turn.pool.offer(priority, queued, IfFull::overfill, origin)) return true;
    task.may_repeat = turn.pool.accepting();  // If so, it was short of memory or threads.
    queued.task.destroy();
    return true;
}

// False once the queue is closed.
bool TimerQueue::sleep() noexcept {
    Deadline due;
    {
        const Lock lock(mutex_);
        // The thread is idle here.
        while (!closed_ && Clock::now() < early_.wakeup_for(next_look_)) {
            const bool timed_out = !mutex_.wait_until(changed_, early_.wakeup_for(next_look_));
            if (timed_out) early_.learn(Clock::now() > next_look_);
        }
        if (closed_) return false;
        due = std::exchange(next_look_, no_deadline);
    }
    if (Clock::now() < due) spin_until(due, [] { return false; });
    return true;
}

// False if it has been cancelled.
bool TimerQueue::begin_run(TimerState& timer) noexcept {
    const Lock lock(mutex_);
    if (timer.stage_ == TimerState::Stage::ended) return false;
    timer.stage_ = TimerState::Stage::running;
    return true;
}

// After the task has run, or has been refused or dropped.
void TimerQueue::end_turn(TimerState& timer, bool has_run, bool may_repeat) noexcept {
    if (is_forked_child()) return;
    if (has_run && timer.period_ != 0) timer.leave_context();
    Released released;
    {
        const Lock lock(mutex_);
        if (timer.stage_ == TimerState::Stage::ended && !has_run) return;
        if (timer.heap_ && may_repeat) {
            const Ticks now = steady_ticks();
            timer.beat_ = later_by(now - (now - timer.beat_) % timer.period_, timer.period_);
            timer.stage_ = TimerState::Stage::pending;
            timer.heap_->move(timer, timer.beat_);
            if (look_by(next_look(nullptr, timer.beat_, now))) changed_.notify_all();
            return;
        }
        timer.stage_ = TimerState::Stage::ended;
        if (timer.heap_) remove(timer, released);
    }
    timer.destroy_call();
}

TimerHeap& TimerQueue::heap_of(ReadClock clock) {
    const auto found = std::find_if(heaps_.begin(), heaps_.end(),
                                    [clock](const TimerHeap& heap) { return heap.clock == clock; });
    return found != heaps_.end() ? *found : heaps_.emplace_back(clock);
}

void TimerQueue::remove(TimerState& timer, Released& released) noexcept {
    timer.heap_->remove(timer);
    released.timer.swap(timer.self_);
    released.pool.swap(timer.where_);
}

// True if the thread must be woken for that.
bool TimerQueue::look_by(Deadline time) noexcept {
    if (time >= next_look_) return false;
    next_look_ = time;
    return true;
}

TimerState::TimerState(const Executor& where) noexcept
    : priority_(where.priority()), where_(scheduler_of(where)) {
    if (Scheduler* const pool = where_.live()) origin_ = pool->watch_point().capture_origin();
    if (!origin_ && features.capture_label) origin_ = features.capture_label();
}

bool TimerState::cancel() noexcept {
    return queue_->cancel(*this);
}

}  // namespace threadpool::detail

namespace threadpool {

Timers::Timers() : queue_(std::make_shared<detail::TimerQueue>()) {}

Timers::~Timers() {
    queue_->is_forked_child() ? detail::keep_for_ever(std::move(queue_)) : queue_->close();
}

Timer Timers::add_after(Timer timer, detail::Ticks delay, bool repeats) {
    const detail::Ticks time = detail::later_by(detail::steady_ticks(), delay);
    queue_->add(timer.state_, nullptr, time, repeats ? delay : 0);
    return timer;
}

Future<void> Timers::add_alarm(detail::Ticks delay) {
    const auto alarm = std::make_shared<detail::Alarm>();
    Future<void> future = alarm->future();
    add_after(Timer(alarm), delay, false);
    return future;
}

Timer Timers::add_at(Timer timer, detail::ReadClock clock, detail::Ticks time) {
    queue_->add(timer.state_, clock, time, 0);
    return timer;
}

}  // namespace threadpool
