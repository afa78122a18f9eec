// Wraps each task in one that records its progress.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <new>
#include <utility>

#include "../base/errors.hh"
#include "../label.hh"
#include "../pool/scheduler.hh"
#include "../pool/scheduler_handle.hh"
#include "../waiting/frame.hh"
#include "../waiting/permits.hh"
#include "live_tasks.hh"
#include "origin.hh"
#include "watch.hh"

namespace threadpool::detail {
namespace {

// Keeps the sleep out of the task's times.
bool sleep_in(const TaskRecord& task, FunctionRef<bool()> sleep) noexcept {
    const auto read = [&task] {
        return SpentTime{(task.has_manual_clock ? waiters_now() : Clock::now()).time_since_epoch(),
                         task.has_cpu_time ? os::thread_cpu_time() : std::chrono::nanoseconds()};
    };
    const SpentTime spent = SpentTime::current();
    const SpentTime before = read();
    const bool result = sleep();
    const SpentTime after = read();
    SpentTime::current() = {spent.wall + (after.wall - before.wall),
                            spent.cpu + (after.cpu - before.cpu)};
    return result;
}

// Nothing can be waiting for a thread that is in no task.
bool sleep_listed(const WaitReason& reason, bool is_timed, FunctionRef<bool()> sleep) noexcept {
    const ThreadContext& context = ThreadContext::current();
    const bool is_at_work = context.worker && context.worker->runner.counts.is_running();
    Sleeper self{{},
                 reason,
                 is_timed,
                 Submitter::current().task,
                 is_at_work ? context.owner : nullptr,
                 Frame::innermost(),
                 Permits::current()};
    if (!self.task && !self.worker_of && !self.frame) return sleep();
    Sleepers& sleepers = Sleepers::instance();
    const os::ProcessStamp process;
    {
        const Lock lock(sleepers.mutex);
        sleepers.all.push(self);
    }
    const bool result = self.task ? sleep_in(*self.task, sleep) : sleep();
    if (process.is_forked_child()) return result;
    const Lock lock(sleepers.mutex);
    sleepers.all.remove(self);
    return result;
}

}  // namespace

void Sleepers::add_user() noexcept {
    SleepObserver::instance().function.store(sleep_listed, std::memory_order_relaxed);
    SleepObserver::instance().users.fetch_add(1, std::memory_order_release);
}

void Sleepers::remove_user() noexcept {
    SleepObserver::instance().users.fetch_sub(1, std::memory_order_relaxed);
}

// A watched task's life: it is wrapped, it runs or is dropped, and it becomes an event.

// It is the thread's current task from its start until it has been destroyed, which covers the
// report of its exception.
class WatchedTask {
public:
    explicit WatchedTask(LiveTasks::Place place) noexcept : place_(place) {}
    WatchedTask(const WatchedTask&) = delete;
    WatchedTask& operator=(const WatchedTask&) = delete;

    // The event comes first, so a reader of the live tasks and then the histories misses none.
    ~WatchedTask() {
        TaskRecord& record = *place_.record;
        record.task.destroy();
        if (record.outcome != TaskStage::discarded) {
            Submitter own = std::exchange(Submitter::current(), outer_);
            own.labels.clear();
        }
        Watch& watch = place_.chunk->watch();
        if (watch.is_forked_child()) return;
        TaskEvent event = record.read(watch.clock().now());
        event.stage = record.outcome;
        if (record.outcome != TaskStage::discarded) add_times(event);
        watch.on_ended(event);
        forget();
    }

    // An outer task's CPU time must not include this one's, whoever watches that.
    void operator()() {
        TaskRecord& record = *place_.record;
        const Watch& watch = place_.chunk->watch();
        record.started = watch.clock().now();
        record.track = watch.own_track();
        record.stage.store(TaskStage::running, std::memory_order_release);
        outer_ = std::exchange(Submitter::current(), {&record, {}});
        record.has_manual_clock = watch.clock().is_manual();
        record.has_cpu_time = watch.wants_cpu_time() || (outer_.task && outer_.task->has_cpu_time);
        at_start_ = SpentTime::current();
        if (record.has_cpu_time) at_start_.cpu -= os::thread_cpu_time();
        record.outcome = TaskStage::failed;
        record.task.run();
        record.outcome = TaskStage::completed;
    }

    std::uint64_t id() const noexcept { return place_.record->header.id; }

    // In place of the destructor.
    ErasedTask unwrap() noexcept {
        const ErasedTask task = place_.record->task;
        forget();
        return task;
    }

private:
    void add_times(TaskEvent& event) const noexcept {
        using std::chrono::nanoseconds;
        SpentTime& spent = SpentTime::current();
        const nanoseconds spent_inside = spent.wall - at_start_.wall;
        event.run_time = std::max<nanoseconds>(event.ended - event.started - spent_inside, {});
        spent.wall += event.run_time;
        event.has_cpu_time = place_.record->has_cpu_time;
        if (!event.has_cpu_time) return;
        event.cpu_time =
            std::max<nanoseconds>(os::thread_cpu_time() - (spent.cpu - at_start_.cpu), {});
        spent.cpu += event.cpu_time;
    }

    void forget() const noexcept {
        place_.record->stage.store(place_.record->outcome, std::memory_order_relaxed);
        place_.chunk->release();
    }

    LiveTasks::Place place_;
    Submitter outer_;
    SpentTime at_start_;  // The thread's CPU time then has been taken off it.
};

template <>
inline constexpr bool is_relocatable<WatchedTask> = true;

namespace {

struct OutsideTrack {
    Track track = 0;
};

// Returns null if out of memory.
std::shared_ptr<const Ancestry> make_ancestry(const Ancestry::Frames& own,
                                              const TaskRecord* parent) noexcept {
    THREADPOOL_DETAIL_TRY {
        return std::make_shared<Ancestry>(own, parent ? parent->ancestry : nullptr);
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        return nullptr;
    }
}

THREADPOOL_DETAIL_ALWAYS_INLINE Origin own_origin(bool with_stacks) noexcept {
    Submitter& submitter = Submitter::current();
    const TaskRecord* const parent = submitter.task;
    Origin origin;
    origin.label = submitter.labels.top();
    if (parent) origin.parent = parent->header.id;
    if (parent && !origin.label) origin.label = parent->header.label;
    if (with_stacks) {
        Ancestry::Frames own{};
        own.count = os::capture_call_stack(own.addresses.data(), own.addresses.size());
        origin.ancestry = make_ancestry(own, parent);
    }
    return origin;
}

std::shared_ptr<const Origin> kept_for_later(Origin origin) noexcept {
    THREADPOOL_DETAIL_TRY {
        if (origin.label) origin.label_reference = origin.label->shared_from_this();
        return std::make_shared<Origin>(std::move(origin));
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        return nullptr;
    }
}

}  // namespace

Unwrapper Watch::wrap(Priority priority, ErasedTask& task, const Origin* origin) noexcept {
    const Origin own = origin ? Origin() : own_origin(wants_stacks());
    const Origin& from = origin ? *origin : own;
    const LiveTasks::Place place =
        live_.add({0, from.parent, from.label, priority.value, clock_.now(), own_track(), 0},
                  from.ancestry, task, [this] { return shared_from_this(); });
    if (!place.record) return {};
    task.emplace<WatchedTask>(Cells{}, place);
    return Unwrapper([](ErasedTask& wrapped) noexcept {
        if (auto* const watched = wrapped.target<WatchedTask>()) wrapped = watched->unwrap();
    });
}

std::shared_ptr<const Origin> Watch::capture_origin() noexcept {
    return kept_for_later(own_origin(wants_stacks()));
}

std::uint64_t Watch::id_of(ErasedTask task) const noexcept {
    const auto* const watched = task.target<WatchedTask>();
    return watched ? watched->id() : 0;
}

std::unique_ptr<Suspension> Watch::suspend(FutureState& state, const Origin* origin) noexcept {
    const TaskHeader& from = Submitter::current().task->header;
    THREADPOOL_DETAIL_TRY {
        return suspended_.add(
            {from, clock_.now(), from.label ? from.label->shared_from_this() : nullptr,
             origin ? origin->ancestry : nullptr},
            state);
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        return nullptr;
    }
}

std::shared_ptr<const Origin> Watch::capture_label() noexcept {
    Origin origin = own_origin(false);
    return origin.label ? kept_for_later(std::move(origin)) : nullptr;
}

std::shared_ptr<Watch> Watch::of(Scheduler& pool) {
    return std::static_pointer_cast<Watch>(
        pool.watch_point().observer([&pool] { return std::make_shared<Watch>(pool); }));
}

// Workers that share a load end tasks at one pace. Their beats differ, or all would flush at once.
Watch::Watch(const Scheduler& pool) : pool_(&pool), clock_(pool.clock()) {
    for (std::size_t cpu = 0; cpu < buffers_.size(); ++cpu) buffers_[cpu].beat = 39 * (cpu + 1);
}

void Watch::attach(History& history) noexcept {
    const Lock attaching(attaching_);
    history.generation = ++generation_;
    if (history.stacks) with_stacks_.fetch_add(1, std::memory_order_relaxed);
    if (history.cpu_time) with_cpu_time_.fetch_add(1, std::memory_order_relaxed);
    Sleepers::add_user();
    {
        const Lock lock(histories_mutex_);
        histories_.push(history);
    }
    live_.set_generation(generation_);
}

void Watch::detach(History& history) noexcept {
    const Lock attaching(attaching_);
    if (history.stacks) with_stacks_.fetch_sub(1, std::memory_order_relaxed);
    if (history.cpu_time) with_cpu_time_.fetch_sub(1, std::memory_order_relaxed);
    Sleepers::remove_user();
    {
        const Lock lock(histories_mutex_);
        histories_.remove(history);
        if (!histories_.empty()) return;
    }
    live_.set_generation(LiveTasks::closed);
    flush_all();
}

Track Watch::own_track() const noexcept {
    const ThreadContext& context = ThreadContext::current();
    if (context.owner == pool_ && context.worker) return static_cast<Track>(context.worker->index);
    static std::atomic<Track> outsiders{0};
    Track& track = per_thread<OutsideTrack>().track;
    if (track == 0) {
        track = first_outside_track +
                outsiders.fetch_add(1, std::memory_order_relaxed) % first_outside_track;
    }
    return track;
}

void Watch::on_ended(const TaskEvent& event) noexcept {
    Buffer& buffer = buffers_.local();
    const Lock lock(buffer.mutex);
    buffer.labels.keep(event.header.label);
    buffer.events[buffer.size++] = event;
    ++buffer.beat;
    if (buffer.beat % buffer.events.size() == 0) flush(buffer);
}

void Watch::flush(Buffer& buffer) noexcept {
    if (buffer.size == 0) return;
    const TaskEvent* const events = buffer.events.data();
    std::shared_ptr<const EventBatch> batch;
    THREADPOOL_DETAIL_TRY {
        batch = std::make_shared<EventBatch>(EventBatch{
            {events, events + buffer.size}, {buffer.labels.begin(), buffer.labels.end()}});
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&){
        // They are counted, and the timeline has a gap.
    } {
        const Lock lock(histories_mutex_);
        for (History* history = histories_.oldest(); history; history = history->newer) {
            history->count(events, buffer.size);
            if (batch) history->keep(batch);
        }
    }
    buffer.size = 0;
    buffer.labels.clear();
}

void Watch::flush_all() noexcept {
    for (Buffer& buffer : buffers_) {
        const Lock lock(buffer.mutex);
        flush(buffer);
    }
}

}  // namespace threadpool::detail

threadpool::Label::Label(std::string_view name, const char* file, int line)
    : text_(std::make_shared<detail::LabelText>(name, file, line)) {
    detail::WatchPoint::capture_label.set_if_changed(&detail::Watch::capture_label);
    detail::Submitter::current().labels.push(text_);
}

threadpool::Label::~Label() {
    detail::Submitter::current().labels.end(*text_);
}
