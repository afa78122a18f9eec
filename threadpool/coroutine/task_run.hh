// A Task that has been spawned, without its frames.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

#include "../executor.hh"
#include "../future/future_state.hh"
#include "../future/traceable.hh"
#include "../stop/pending_work.hh"

namespace threadpool::detail {

class Step;
class Suspension;

void* allocate_frame(std::size_t size);
void free_frame(void* frame, std::size_t size) noexcept;

// Runs a Task on its executor, from one suspension to the next. Each such stretch is a step, so it
// is counted, watched, limited and waited for as a future's is.
//
// A co_await only says what it waits for. The run acts on that once the frames have returned to it,
// so no other thread can resume them while this one is still inside.
class TaskRun : public Traceable, private Continuation, private PendingWork {
public:
    // Throws std::bad_alloc, and then nothing has started.
    void start(const Executor& where);

    // The rest are for the Task's own frames.

    // Whether each co_await that begins from now on is to throw Cancelled.
    bool is_interrupted() const noexcept;

    // Between these two, only the end of its pool interrupts the Task. They may nest.
    void begin_shield() noexcept { shields_.fetch_add(1, std::memory_order_seq_cst); }
    void end_shield() noexcept { shields_.fetch_sub(1, std::memory_order_seq_cst); }

    // Whether the Task is off its executor, which will not have it. It may then only unwind, so the
    // co_await that it is in throws too.
    bool is_stranded() const noexcept { return is_stranded_; }

    // As is_interrupted(), but it may come true a little later. It costs no call.
    bool seems_interrupted() const noexcept {
        return seems_interrupted_.load(std::memory_order_relaxed) && !is_shielded();
    }

    // Inside a shield it has no token, or a cleanup could submit nothing.
    Executor executor() const noexcept;

    // The frames are about to return. They go on when `state` is ready, or if they have not called
    // this, after a trip through the queue. They keep the state's consumer's reference.
    void wait_for(FutureState& state) noexcept { awaited_ = &state; }

    // Throws std::runtime_error if that pool has stopped, and then the Task stays where it is.
    void move_to(const Executor& where, Priority priority);

protected:
    TaskRun() noexcept;
    ~TaskRun() override;

    // As FutureState's.
    void begin_cancel_of_run(FunctionRef<void(FutureState&)> visit) noexcept;

private:
    class Resumption;

    virtual FutureState& state() noexcept = 0;

    // Resumes the frames inside their task context. If it is true, or throws, the Task has ended.
    // In the first case the value has been stored.
    virtual bool run_frames() = 0;
    virtual void destroy_frames() noexcept = 0;

    void retain() noexcept final;
    void release() noexcept final;
    void on_cancelled() noexcept final;
    void on_stopped(Cause cause) noexcept final;
    void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) final;
    bool may_do_without_inputs(Stage stage) const noexcept final;
    void add_details(Stage stage, Dependency& into) const final;
    Continuation* resume() noexcept final;
    bool try_submit() noexcept final;

    static bool try_hold(const SchedulerHandle& where);
    void attach_to(const SchedulerHandle& where);
    void detach_from_pool() noexcept;
    Progress set_input(FutureState* input) noexcept;
    void interrupt() noexcept;
    void interrupt_through_shields() noexcept;
    bool is_shielded() const noexcept {
        return shields_.load(std::memory_order_seq_cst) != 0 &&
               !ignores_shields_.load(std::memory_order_seq_cst);
    }

    // `last` is the step that this is the end of, or null.
    void submit(bool is_first, const Step* last = nullptr) noexcept;

    void on_not_run(const std::exception_ptr& error, bool was_refused) noexcept;
    void go_on_here(bool must_count) noexcept;
    void run(Step* step);
    void fail(std::exception_ptr error) noexcept;
    bool suspend(const Step* step, FutureState& awaited) noexcept;
    void end_suspension() noexcept;
    void conclude() noexcept;

    // The awaited state, or the current step, or null. It has no reference.
    Atomic<FutureState*> input_{nullptr};
    FutureState* awaited_ = nullptr;
    Priority priority_;
    std::shared_ptr<const Origin> origin_;
    std::unique_ptr<Suspension> suspension_;  // It is null unless the pool is watched.
    std::atomic<std::uint64_t> suspended_id_{0};
    std::atomic<bool> follows_token_{false};
    std::atomic<bool> has_real_deadline_{false};
    std::atomic<bool> seems_interrupted_{false};
    std::atomic<bool> ignores_shields_{false};
    std::atomic<std::uint32_t> shields_{0};
    bool has_started_ = false;
    bool is_stranded_ = false;
};

}  // namespace threadpool::detail
