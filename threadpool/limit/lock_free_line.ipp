// How a limit gets a LockFreeLine, how workers serve it, and how the limit takes its tasks back.

#include <algorithm>
#include <cassert>
#include <new>
#include <utility>

#include "limit_source.hh"

namespace threadpool::detail {

// It stands for one of the workers that the count asks for, and for nothing after its epoch. It
// does not retain the limit, since that would be one more count for all to write.
class OutermostLimit::LineProxy {
public:
    // Returns `out_of_memory` if the line has lost that worker, and so must be closed.
    static PushResult send(LimitSource& source, LockFreeLine& line,
                           LockFreeLine::Epoch epoch) noexcept {
        QueuedTask queued{{}, QueuedTask::proxy};
        queued.task.emplace<LineProxy>(Cells{}, source, line, epoch);
        const std::int64_t priority = line.priority();
        return source.pool.queue().push({priority, priority, false}, queued);
    }

    LineProxy(LimitSource& source, LockFreeLine& line, LockFreeLine::Epoch epoch) noexcept
        : source_(source), line_(&line), epoch_(epoch) {}
    LineProxy(const LineProxy&) = delete;
    LineProxy& operator=(const LineProxy&) = delete;
    ~LineProxy() {
        if (line_ && !source_.pool.is_forked_child() && line_->epoch() == epoch_) {
            source_.tell(source_.close(*line_));
        }
    }

    void operator()() {
        LockFreeLine& line = *std::exchange(line_, nullptr);
        if (line.epoch() != epoch_) return;
        const LockFreeLine::Before before = line.begin_running();
        if (!before.is_open()) return;
        OutermostLimit& limit = *line.owner();
        if (before.epoch != epoch_) {
            limit.stop_running(line, before.epoch);
            return;
        }
        Slice slice(source_.pool);
        limit.serve_line(line, slice, true);
    }

private:
    LimitSource& source_;
    LockFreeLine* line_;
    const LockFreeLine::Epoch epoch_;
};

template <>
inline constexpr bool is_relocatable<OutermostLimit::LineProxy> = true;

// The limit may be gone once the task is in, so only the line and the pool are used after that.
std::optional<PushResult> OutermostLimit::push_to_line(Entry& entry) noexcept {
    LockFreeLine* const line = lock_free_.load(std::memory_order_acquire);
    LimitSource& source = source_;
    if (!line || !line->push(*this, entry.priority, entry)) return std::nullopt;
    const LockFreeLine::Before before = line->count_task();
    if (!before.is_open() || before.count >= line->permits()) return PushResult::handed_off;
    const PushResult result = LineProxy::send(source, *line, before.epoch);
    if (result == PushResult::out_of_memory) source.close(*line);
    return result == PushResult::handed_off ? result : PushResult::queued;
}

// The caller is counted as running. Once it is not, the limit may be gone.
void OutermostLimit::serve_line(LockFreeLine& line, Slice& slice, bool has_task) {
    LimitSource& source = source_;
    Scheduler& owner = source.pool;
    Runner& runner = ThreadContext::current().worker->runner;
    LockFreeLine::Consumer consumer;
    const UnwindGuard leave([&] {
        if (!owner.is_forked_child()) line.leave(consumer);
    });
    for (;; has_task = true) {
        if (Entry* const entry = has_task ? line.pop(consumer) : nullptr) {
            UnwindGuard if_unwound([this] { stop_running_under_lock(); });
            run(*entry, &runner, nullptr);
            if_unwound.cancel();
            if (owner.is_forked_child()) return;
        }
        const LockFreeLine::Before before = line.uncount_task();
        if (!before.is_open()) {
            stop_running_under_lock();
            return;
        }
        if (before.count <= permits_.get()) {
            stop_running(line, before.epoch);
            return;
        }
        if (slice.allows_another(line.priority())) continue;

        // A proxy would take room from producers, so the limit must be listed.
        if (owner.admission().max_queued() != 0) {
            stop_running_under_lock();
            return;
        }
        if (!stop_running(line, before.epoch)) return;
        const PushResult result = LineProxy::send(source, line, before.epoch);
        source.tell(result == PushResult::out_of_memory ? source.close(line)
                                                        : News{result == PushResult::queued, true});
        return;
    }
}

// Returns false if that epoch is over. A later one has counted on this worker, and so is closed.
bool OutermostLimit::stop_running(LockFreeLine& line, LockFreeLine::Epoch epoch) noexcept {
    LimitSource& source = source_;
    const LockFreeLine::Before before = line.end_running();
    if (before.epoch == epoch) return true;
    before.is_open() ? source.tell(source.close(line)) : stop_running_under_lock();
    return false;
}

void OutermostLimit::stop_running_under_lock() noexcept {
    if (pool().is_forked_child()) return;
    retain();
    give_back(*this, nullptr);
    release();
}

// The caller is counted as running, so no other limit can take the line meanwhile.
void OutermostLimit::open_line(Priority priority) noexcept {
    if (!lock_free_.load(std::memory_order_acquire)) source_.find_line_for(*this);
    News news;
    {
        const Lock lock(mutex_);
        LockFreeLine* const line = lock_free_.load(std::memory_order_acquire);
        if (!line || is_lock_free()) return;
        news = may_open_line() && try_to_open(*line, priority) ? News{true, true} : settle(nullptr);
    }
    source_.tell(news);
}

// The rest need the lock.

bool OutermostLimit::is_lock_free() const noexcept {
    const LockFreeLine* const line = lock_free_.load(std::memory_order_acquire);
    return line && LockFreeLine::is_open(line->epoch());
}

// A strand's lock is seldom contended. With ageing, no two tasks have the same key. In a bounded
// pool, new proxies would take room from producers. A workload keeps its account under the lock.
bool OutermostLimit::may_open_line() const noexcept {
    return !account_ && permits_.get() > 1 && running_ <= permits_.get() && !has_had_inner_task_ &&
           !has_waiter_ && !pool().ageing().is_on() &&
           (pool().admission().max_queued() == 0 || line_.empty() || is_full());
}

// Returns true if the limit has run enough tasks to try for an open line.
bool OutermostLimit::is_time_to_open_line() noexcept {
    if (turns_until_open_ != 0) return --turns_until_open_, false;
    if (!may_open_line()) return false;
    postpone_opening();
    return true;
}

// A try, or a close, takes time in proportion to the line. So does the wait for the next.
void OutermostLimit::postpone_opening() noexcept {
    turns_until_open_ =
        static_cast<std::uint16_t>(std::min<std::size_t>(tuned(64) + line_.size() / 8, UINT16_MAX));
}

// If this is false, the caller must settle the limit.
bool OutermostLimit::try_to_open(LockFreeLine& line, Priority priority) noexcept {
    for (const LinePlace* place = line_.oldest(); place; place = place->newer) {
        const Entry& entry = *static_cast<const Entry*>(place);
        if (entry.work || entry.priority.value != priority.value) return false;
    }
    if (listed_) unlist();
    std::uint32_t queued = 0;
    for (; !line_.empty(); ++queued) {
        Entry& entry = first();
        line_.remove(entry);
        if (line.preload(entry)) continue;
        line_.insert_after(nullptr, entry);
        take_tasks_back(line);
        return false;
    }
    set_demand(false);
    const LockFreeLine::Epoch epoch = line.open(priority, permits_.get(), running_, queued);
    for (std::uint32_t left = std::min(queued, free_permits()); left != 0; --left) {
        if (LineProxy::send(source_, line, epoch) != PushResult::out_of_memory) continue;
        close_line();
        return false;
    }
    return true;
}

// The caller must settle the limit.
void OutermostLimit::close_line() noexcept {
    if (!is_lock_free()) return;
    LockFreeLine& line = *lock_free_.load(std::memory_order_acquire);
    running_ = line.close();
    take_tasks_back(line);
    postpone_opening();
}

void OutermostLimit::take_tasks_back(LockFreeLine& line) noexcept {
    LinePlace* last = nullptr;
    line.take_all(
        [this, &last](Entry& entry) { line_.insert_after(std::exchange(last, &entry), entry); });
}

// A pool has a line for each CPU at most, since no more limits than that can be busy at once.

LimitSource::~LimitSource() {
    while (LockFreeLine* const line = lines_) {
        lines_ = line->next_in_pool;
        if (OutermostLimit* const owner = line->owner()) owner->release();
        delete line;
    }
}

LimitNews LimitSource::close(LockFreeLine& line) noexcept {
    const Lock lock(lines_mutex_);
    OutermostLimit& owner = *line.owner();
    const Lock tree_lock(owner.mutex_);
    owner.close_line();
    return owner.settle(nullptr);
}

// It makes a line, or else takes one from a limit that is idle. A line retains its owner.
void LimitSource::find_line_for(OutermostLimit& limit) noexcept {
    OutermostLimit* last_owner = nullptr;
    LimitNews news;
    {
        const Lock lock(lines_mutex_);
        if (limit.lock_free_.load(std::memory_order_acquire)) return;
        LockFreeLine* line = line_count_ < pool.threads().cpus ? add_line() : nullptr;
        if (!line) {
            line = lines_;
            while (line && !try_to_take(*line, news)) line = line->next_in_pool;
        }
        if (line) {
            last_owner = line->owner();
            limit.retain();
            line->set_owner(&limit);
            limit.lock_free_.store(line, std::memory_order_release);
        }
    }
    tell(news);
    if (last_owner) last_owner->release();
}

bool LimitSource::try_to_take(LockFreeLine& line, LimitNews& news) noexcept {
    if (LockFreeLine::is_open(line.epoch()) && line.tasks() != 0) return false;
    OutermostLimit& owner = *line.owner();
    const Lock tree_lock(owner.mutex_);
    owner.close_line();
    news.must_wake = owner.settle(nullptr).must_wake || news.must_wake;
    if (owner.running_ != 0) return false;
    owner.lock_free_.store(nullptr, std::memory_order_relaxed);
    return true;
}

LockFreeLine* LimitSource::add_line() noexcept {
    THREADPOOL_DETAIL_TRY {
        auto* const line = new LockFreeLine;
        line->next_in_pool = std::exchange(lines_, line);
        ++line_count_;
        return line;
    }
    THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
        return nullptr;
    }
}

}  // namespace threadpool::detail
