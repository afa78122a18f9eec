// SharedThreads, and the ThreadSource of a pool that borrows from one.
//
// A borrowing pool spawns a worker as any pool does, but then waits for the Lender to give it a
// thread. To the pool that is a thread which is slow to start, so its wake protocol is unchanged.
// Where another worker would park, a lent one retires, and its thread goes back. lender.hh says who
// gets a thread next.

#include <cstddef>
#include <memory>
#include <system_error>
#include <utility>

#include "../base/require.hh"
#include "../pool/worker.hh"
#include "../shared_threads.hh"
#include "lender.hh"

#include "lender.ipp"

namespace threadpool::detail {

class BorrowedThreads final : public ThreadSource, public Account {
public:
    BorrowedThreads(Scheduler& owner, std::shared_ptr<Lender> source) noexcept
        : ThreadSource(true), Account(owner), lender(std::move(source)) {}

    // Throws std::invalid_argument if other options conflict with threads_from. A lent thread
    // cannot change its stack, or take back a higher nice value.
    static std::unique_ptr<ThreadSource> make(Scheduler& pool, const Options& options) {
        const std::shared_ptr<Lender>& source = Lender::of(*options.threads_from);
        require(options.min_threads == 0, "min_threads cannot be used with threads_from");
        require(!options.nice, "nice cannot be used with threads_from");
        const std::size_t stack = source->stack_size();
        require(options.stack_size == 0 ||
                    options.stack_size <= (stack != 0 ? stack : os::default_stack_size()),
                "stack_size is more than the threads of threads_from have");
        return std::make_unique<BorrowedThreads>(pool, source);
    }

    std::error_code start(WorkerRecord& record) override {
        if (!lender->request(*this, record)) {
            return std::make_error_code(std::errc::resource_unavailable_try_again);
        }
        if (has_withdrawn.load(std::memory_order_seq_cst)) withdraw();
        return {};
    }

    void withdraw() noexcept override {
        while (WorkerRecord* const record = lender->withdraw(*this))
            pool.waker().end_request(*record);
    }

    std::size_t threads() const noexcept override { return lent.get(); }
    std::size_t budget() const noexcept override { return lender->max_threads(); }
    bool is_assured() const noexcept override { return lender->has_thread(); }
    void retry() noexcept override { lender->retry(); }

    // A pool that has had only a few tasks may be about to end. If its workers can outnumber the
    // CPUs, its owner may need this one for that.
    bool spins_briefly() noexcept override {
        if (is_established_.get()) return false;
        const bool is_new = pool.workers().max_threads() > cpu_count() &&
                            pool.queue().traffic().pushes <= few_tasks;
        is_established_.set_if_changed(!is_new);
        return is_new;
    }

    bool is_recalled() const noexcept override { return lender->recalls(*this); }
    bool accept_recall() noexcept override { return lender->accept_recall(*this); }
    void decline_recall() noexcept override { lender->decline_recall(); }
    void on_block() noexcept override { lender->suspend_loan(*this); }
    void on_unblock() noexcept override { lender->resume_loan(*this); }

    const std::shared_ptr<Lender> lender;

private:
    static constexpr std::uint64_t few_tasks = 32;

    Relaxed<bool> is_established_;
};

// The thread is given back before the pool hears that it has left. So the pool's next request, or
// that of a pool which is made after this one's end, needs no other thread.
void serve_loan(Account& account, WorkerRecord& record, AdaptiveWait& wait) {
    Scheduler& pool = account.pool;
    const auto alive = pool.shared_from_this();
    const DestroyOnExit alive_on_exit(alive);
    const bool is_needed = pool.backlog().runnable() != 0 || pool.shutdown().has_tasks_to_drop();
    bool has_dropped = false;
    const UnwindGuard give_back([&] {
        BlockingListener::current() = nullptr;
        if (pool.is_forked_child()) return;
        ThreadContext::current().owner = nullptr;
        if (is_needed) block_signals();  // The loan has given it the pool's mask.
        static_cast<BorrowedThreads&>(account).lender->give_back(account);
        if (is_needed) pool.reporter().counters().add(Event::threads_retired, 1);
        pool.waker().end_request(record);
        pool.shutdown().on_worker_resting();
        if (!has_dropped) pool.shutdown().ensure_dropping();
    });
    if (!is_needed) return;  // Other threads were first.
    Worker worker(alive, record, wait);
    const DestroyOnExit worker_on_exit(worker);
    const UnwindGuard leave([&] {
        if (!pool.is_forked_child()) has_dropped = worker.leave();
    });
    pool.reporter().count(Event::threads_started);
    worker.enter();
    worker.work(Worker::State::looking, [&worker] { return worker.retire(); });
}

}  // namespace threadpool::detail

namespace threadpool {

SharedThreads::SharedThreads(std::size_t max_threads, std::size_t max_free_threads,
                             std::size_t stack_size)
    : borrow_(&detail::BorrowedThreads::make) {
    detail::check_max_threads(max_threads);
    detail::os::check_stack_size(stack_size);
    lender_ = std::make_shared<detail::Lender>(max_threads, max_free_threads, stack_size,
                                               detail::ThreadSettings(Options{1}));
}

SharedThreads::~SharedThreads() {
    detail::Lender::close(std::move(lender_));
}

SharedThreads& SharedThreads::global() {
    static auto* const shared = new SharedThreads(10'000, 1'000);
    return *shared;
}

void SharedThreads::set_max_threads(std::size_t count) {
    detail::check_max_threads(count);
    detail::Lender::of(*this)->set_max_threads(count);
}

void SharedThreads::set_max_free_threads(std::size_t count) {
    detail::Lender::of(*this)->set_max_free(count);
}

std::size_t SharedThreads::max_threads() const {
    return detail::Lender::of(*this)->max_threads();
}

std::size_t SharedThreads::max_free_threads() const {
    return detail::Lender::of(*this)->max_free();
}

Stats SharedThreads::stats() const {
    return detail::Lender::of(*this)->stats();
}

}  // namespace threadpool
