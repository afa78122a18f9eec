// What can depend on a pool without being one of its tasks.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "../base/atomic.hh"
#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "../pool/scheduler_handle.hh"
#include "stop_listener.hh"

namespace threadpool::detail {

class Scheduler;

// Holds a pool back from ending. A copy is one more hold, and a move leaves none behind.
class KeepAlive {
public:
    enum class Kind : std::uint8_t {
        alive,    // end() waits for it.
        tracked,  // So does wait().
        busy,     // end() and join() wait for it, even after finish(). It is for a few steps only.
    };

    KeepAlive() noexcept = default;

    // It holds nothing if `pool` is null or has stopped. An ending pool counts as stopped unless
    // `even_if_ending`. Throws std::bad_alloc.
    static KeepAlive try_take(Scheduler* pool, Kind kind, bool even_if_ending);

    // In any phase, for a pool that has a PendingSet.
    KeepAlive(Scheduler& pool, Kind kind) noexcept;

    KeepAlive(const KeepAlive& other) noexcept;
    KeepAlive(KeepAlive&& other) noexcept = default;
    KeepAlive& operator=(KeepAlive other) noexcept {
        pool_.swap(other.pool_);
        std::swap(kind_, other.kind_);
        return *this;
    }
    ~KeepAlive();

    explicit operator bool() const noexcept { return pool_ != nullptr; }

private:
    std::shared_ptr<Scheduler> pool_;
    Kind kind_ = Kind::alive;
};

// Another library's state for one pool. It lasts as long as any handle of the pool does.
class Service {
public:
    using Make = std::unique_ptr<Service> (*)();

    Service() = default;
    Service(const Service&) = delete;
    Service& operator=(const Service&) = delete;
    virtual ~Service() = default;

    // It is called once the pool has been joined, perhaps more than once, by one thread at a time.
    virtual void shut_down() noexcept = 0;
};

// The pool's one service with that key, made at first use. It is null if there is no pool.
Service* service_of(const SchedulerHandle& where, const void* key, Service::Make make);

// If the pool has been joined, this has its services shut down once more.
void shut_services_down_again(const SchedulerHandle& where) noexcept;

// How long work may wait outside its pool. A pool that stops drops the kinds in this order, so a
// coroutine frees the sleep that it awaits, and the two are not both counted.
enum class Lifetime : std::uint8_t {
    coroutine,   // It lasts until the pool has ended or finished.
    until_over,  // So does this.
    until_end,   // It lasts while the pool is open.
};

// An entry of a pool's PendingSet.
class PendingEntry : public ListLinks<PendingEntry> {
public:
    virtual void retain() noexcept = 0;
    virtual void release() noexcept = 0;

    // It has left the set, and has been retained for this call.
    virtual void on_pool_stop() noexcept = 0;

protected:
    virtual ~PendingEntry() = default;

    Lifetime lifetime_ = Lifetime::until_end;

private:
    friend class PendingSet;

    bool is_listed_ = false;  // The row's lock guards it.
    std::uint32_t row_ = 0;
};

// Work that is to come to an Executor later, and must hear if its pool or its token stops first.
//
// It has its handle, and retains itself, for as long as it has a *use*. One lasts from bind() until
// unbind(), and others are for threads that need the handle meanwhile.
class PendingWork : private PendingEntry, private StopListener {
public:
    enum class Cause : std::uint8_t { pool, token };

    PendingWork(const PendingWork&) = delete;
    PendingWork& operator=(const PendingWork&) = delete;

    using PendingEntry::release;
    using PendingEntry::retain;

protected:
    PendingWork() noexcept = default;
    ~PendingWork() override = default;

    // It may be called more than once, on any thread, and after unbind().
    virtual void on_stopped(Cause cause) noexcept = 0;

    // The caller gets a use. A stop that came first is not told, so call stop_cause() next. Throws
    // std::bad_alloc, and then nothing has changed.
    void bind(const SchedulerHandle& where, Lifetime lifetime);

    // Only the first call counts. That calls `last_step` while the use still lasts.
    void unbind(FunctionRef<void()> last_step) noexcept;
    bool is_unbound() const noexcept;

    // Call begin_use() only while some other use is sure to last.
    void begin_use() noexcept;
    void end_use() noexcept;

    // These two need a use.
    const SchedulerHandle& handle() const noexcept { return handle_; }

    // Why the work can no longer come. If it can, the pool will not end before it sees a KeepAlive
    // that the caller has already.
    std::optional<Cause> stop_cause() const noexcept;

private:
    bool pin() noexcept final;
    void on_stop() noexcept final;
    void on_pool_stop() noexcept final;

    SchedulerHandle handle_;
    StopState* token_ = nullptr;      // The handle keeps it alive.
    Atomic<std::uintptr_t> uses_{0};  // Its lowest bit says that unbind() has been called.
};

}  // namespace threadpool::detail
