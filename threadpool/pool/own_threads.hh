// The ThreadSource of a pool that makes its own threads.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "../os/background.hh"
#include "worker.hh"

namespace threadpool::detail {

class OwnThreads final : public ThreadSource {
public:
    explicit OwnThreads(Scheduler& pool) noexcept : ThreadSource(false), pool_(pool) {}

    static std::unique_ptr<ThreadSource> make(Scheduler& pool) {
        return std::make_unique<OwnThreads>(pool);
    }

    std::error_code start(WorkerRecord& record) override {
        const auto start = Clock::now();
        const std::error_code error = detail::start_worker_thread(
            std::make_unique<Thread>(pool_.shared_from_this(), record), pool_.config().stack_size);
        if (error) return error;
        pool_.reporter().count(Event::thread_creation, as_amount(Clock::now() - start));
        pool_.reporter().count(Event::threads_started);
        return {};
    }

    std::size_t threads() const noexcept override { return pool_.workers().size(); }

private:
    class Thread final : public os::ThreadBody {
    public:
        Thread(std::shared_ptr<Scheduler> pool, WorkerRecord& record) noexcept
            : pool_(*pool),
              record_(record),
              starts_parked_(record.state.load(std::memory_order_relaxed) !=
                             WorkerRecord::State::awake),
              worker_(std::move(pool), record, wait_) {}

        void run() override {
            const UnwindGuard at_exit([this] { leave_background(); });
            UnwindGuard if_unwound([this] { replace_self(); });
            worker_.enter();
            if (pool_.config().is_background) enter_background();
            const auto park = [this] { return worker_.yield_or_park(); };
            Worker::State first = starts_parked_ ? Worker::State::parked : Worker::State::looking;
            do {
                worker_.work(first, park);
                if (pool_.is_forked_child()) return;
                first = Worker::State::looking;
            } while (!release_record());
            if_unwound.cancel();
            depart();
        }

        void exited(os::ExitedThread& self) noexcept override {
            if (pool_.is_forked_child()) return;
            pool_.workers().on_thread_exit(self);
            pool_.waker().notify_thread_change();
        }

    private:
        // With no deputy, it could hold foreground work up. So it stays in the normal class then.
        void enter_background() noexcept {
            reporting_errors([this] { background_ = std::make_unique<os::Background>(); });
            ThreadContext::current().is_background = background_ != nullptr;
        }

        void leave_background() noexcept {
            ThreadContext::current().is_background = false;
            if (pool_.is_forked_child()) keep_for_ever(std::move(background_));
            background_.reset();
        }

        // Returns false if this is the last worker, and a task has come meanwhile.
        bool release_record() noexcept {
            return pool_.workers().release_record(record_, pool_.reporter().counters());
        }

        void depart() noexcept {
            pool_.waker().look_again();
            worker_.leave();
        }

        // A task called pthread_exit or was cancelled. A new thread takes over the record.
        void replace_self() noexcept {
            if (pool_.is_forked_child()) return;
            if (pool_.workers().respawn(record_)) {
                pool_.reporter().counters().add(Event::threads_retired, 1);
                pool_.waker().try_start(record_);
            } else {
                release_record();
            }
            depart();
        }

        Scheduler& pool_;
        WorkerRecord& record_;
        const bool starts_parked_;
        AdaptiveWait wait_;
        Worker worker_;
        std::unique_ptr<os::Background> background_;
    };

    Scheduler& pool_;
};

}  // namespace threadpool::detail
