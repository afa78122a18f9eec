// Lending threads, and a lent thread's life.

#include <cassert>
#include <exception>
#include <memory>
#include <utility>

#include "../../detail/errors.hh"
#include "../../detail/no_destructor.hh"
#include "../../detail/scope_exit.hh"
#include "../../shared_threads.hh"
#include "../os/unwinding.hh"
#include "../sched/adaptive_wait.hh"
#include "lender.hh"

namespace threadpool::detail {

// Holds the lock, and restores the invariant before releasing it.
class THREADPOOL_ANNOTATE(scoped_lockable) Lender::StateGuard {
public:
    explicit StateGuard(Lender& lender) noexcept THREADPOOL_ACQUIRES(lender.mutex_)
        : lender_(lender) {
        lender.mutex_.lock();
    }
    StateGuard(const StateGuard&) = delete;
    StateGuard& operator=(const StateGuard&) = delete;
    ~StateGuard() THREADPOOL_RELEASES() THREADPOOL_UNCHECKED {
        lender_.ensure_searcher(wakeups);
        lender_.publish();
        lender_.mutex_.unlock();
    }

    Wakeups wakeups;

private:
    Lender& lender_;
};

// It starts as a searcher.
class Lender::Thread final : public os::ThreadBody {
public:
    explicit Thread(std::shared_ptr<Lender> lender) noexcept : lender_(std::move(lender)) {}

    void run() override {
        per_thread<const Lender*>() = lender_.get();
        lender_->settings_.apply(0);
        for (Loan loan; (loan = lender_->await_loan()).account;) {
            UnwindGuard if_unwound([this] {
                if (!is_forked_child()) lender_->on_thread_unwound();
            });
            serve_loan(*loan.account, *loan.slot);
            if_unwound.cancel();
            if (is_forked_child()) return;
            wait_.spin([this] { return lender_->can_lend_.get(); });
        }
    }

    void exited(os::ExitedThread& self) noexcept override {
        is_forked_child() ? keep_for_ever(std::move(lender_)) : lender_->on_thread_exit(self);
    }

private:
    bool is_forked_child() const noexcept { return lender_->process_.is_forked_child(); }

    std::shared_ptr<Lender> lender_;
    AdaptiveWait wait_;
};

const std::shared_ptr<Lender>& Lender::of(const SharedThreads& shared) {
    const std::shared_ptr<Lender>* found = &shared.lender_;
    while ((*found)->process_.is_forked_child()) {
        Lender& parent = **found;
        found = parent.in_child_.load();
        if (found) continue;
        auto made = std::make_unique<std::shared_ptr<Lender>>(std::make_shared<Lender>(
            parent.max_threads(), parent.max_free(), parent.stack_size_, parent.settings_));
        if (parent.in_child_.compare_exchange_strong(found, made.get())) found = made.release();
    }
    return *found;
}

void Lender::close(std::shared_ptr<Lender> lender) noexcept {
    while (lender->process_.is_forked_child()) {
        const std::shared_ptr<Lender>* const in_child = lender->in_child_.load();
        keep_for_ever(std::move(lender));
        if (!in_child) return;
        lender = *in_child;
    }
    lender->set_max_free(0);
    if (per_thread<const Lender*>() == lender.get()) return;
    lender->exits_.wait_until(no_deadline, [&self = *lender] {
        os::ExitedThread last;
        const Lock lock(self.mutex_);
        self.last_exited_.swap(last);
        return self.unlent() + self.exiting_ == 0;
    });
}

bool Lender::request(Account& account, WorkerSlot& slot) noexcept {
    StateGuard guard(*this);
    if (account.has_withdrawn) return false;
    if (account.requests.empty()) join_line(account);
    account.requests.push(slot);
    if (!has_thread()) ensure_searcher(guard.wakeups);
    if (has_thread()) {
        ++stats_.submitted;
        ++stats_.queued;
        return true;
    }
    account.requests.remove(slot);
    if (account.requests.empty()) waiting_.remove(account);
    ++stats_.rejected;
    return false;
}

WorkerSlot* Lender::withdraw(Account& account) noexcept {
    const Lock lock(mutex_);
    account.has_withdrawn = true;
    WorkerSlot* const slot = account.requests.pop_oldest();
    if (!slot) return nullptr;
    if (account.requests.empty()) waiting_.remove(account);
    --stats_.queued;
    ++stats_.discarded;
    publish();
    return slot;
}

void Lender::retry() noexcept {
    if (can_lend_.get()) const StateGuard guard(*this);
}

void Lender::give_back(Account& account) noexcept {
    const StateGuard guard(*this);
    set_held(account, account.held.get() - 1);
    account.lent.set(account.lent.get() - 1);
    --lent_;
    ++searching_;
    ++stats_.completed;
}

void Lender::suspend_loan(Account& account) noexcept {
    const StateGuard guard(*this);
    set_held(account, account.held.get() - 1);
}

void Lender::resume_loan(Account& account) noexcept {
    const StateGuard guard(*this);
    set_held(account, account.held.get() + 1);
}

void Lender::set_max_threads(std::size_t count) noexcept {
    StateGuard guard(*this);
    max_threads_.set(count);
    wake_surplus(guard.wakeups);
}

void Lender::set_max_free(std::size_t count) noexcept {
    StateGuard guard(*this);
    max_free_.set(count);
    wake_surplus(guard.wakeups);
}

Stats Lender::stats() noexcept {
    const Lock lock(mutex_);
    Stats stats = stats_;
    stats.workers = threads_.get();
    stats.idle_workers = unlent();
    stats.running = lent_;
    return stats;
}

Lender::Loan Lender::await_loan() noexcept {
    for (bool named = false;; named = true) {
        Waiter self;
        {
            StateGuard guard(*this);
            assert(searching_ != 0);
            --searching_;
            if (can_lend()) return lend();
            if (is_beyond_limits(parked_.size() + 1)) {
                begin_exit();
                wake_surplus(guard.wakeups);
                return {};
            }
            parked_.push(self);
            ++stats_.parks;
        }
        if (!named) os::set_system_name("idle");
        self.wait_until(no_deadline, mutex_, nullptr);
    }
}

// A task called pthread_exit, and the thread has been given back.
void Lender::on_thread_unwound() noexcept {
    const StateGuard guard(*this);
    --searching_;
    begin_exit();
}

// Each exiting thread takes its forerunner to join, so at most one is ever left unjoined.
void Lender::on_thread_exit(os::ExitedThread& thread) noexcept {
    {
        const Lock lock(mutex_);
        --exiting_;
        last_exited_.swap(thread);
    }
    exits_.notify();
}

Lender::Loan Lender::lend() noexcept {
    Account& account = *waiting_.oldest();
    WorkerSlot* const slot = account.requests.pop_oldest();
    if (account.requests.empty()) waiting_.remove(account);
    set_held(account, account.held.get() + 1);
    account.lent.set(account.lent.get() + 1);
    ++lent_;
    --stats_.queued;
    if (max_free() == 0) exits_.notify();  // close() may have been waiting for this searcher.
    return {&account, slot};
}

void Lender::set_held(Account& account, std::size_t held) noexcept {
    held_ = held_ + held - account.held.get();
    account.held.set(held);
    if (account.requests.empty()) return;
    waiting_.remove(account);
    join_line(account);
}

// It passes only pools that hold a thread, so it takes no more steps than the budget.
void Lender::join_line(Account& account) noexcept {
    Account* before = waiting_.newest();
    while (before && before->held.get() > account.held.get()) before = before->older;
    waiting_.insert_after(before, account);
}

void Lender::wake(Waiter& thread, Wakeups& wakeups) noexcept {
    wakeups.choose(parked_, thread);
    ++searching_;
}

void Lender::wake_surplus(Wakeups& wakeups) noexcept {
    while (!parked_.empty() && is_beyond_limits(parked_.size())) wake(*parked_.oldest(), wakeups);
}

void Lender::begin_exit() noexcept {
    threads_.set(threads_.get() - 1);
    ++exiting_;
    ++stats_.threads_retired;
}

// One searcher is enough, since it comes here again when it takes a slot. A thread is made under
// the lock, so that no request is accepted on the strength of one that then fails to start.
void Lender::ensure_searcher(Wakeups& wakeups) noexcept {
    if (searching_ != 0 || !can_lend()) return;
    if (!parked_.empty()) {
        ++stats_.wakeups;
        return wake(*parked_.newest(), wakeups);
    }
    const Clock::time_point start = Clock::now();
    THREADPOOL_DETAIL_TRY {
        if (detail::start_worker_thread(std::make_unique<Thread>(shared_from_this()), stack_size_))
            return;
    }
    THREADPOOL_DETAIL_CATCH(const std::exception&) {
        return;
    }
    threads_.add(1);
    ++searching_;
    ++stats_.threads_started;
    stats_.thread_creation += Clock::now() - start;
}

void Lender::publish() noexcept {
    std::size_t fair_share = SIZE_MAX;
    if (held_ > max_threads()) {
        fair_share = 0;
    } else if (!waiting_.empty() && searching_ == 0) {
        const std::size_t least = waiting_.oldest()->held.get();
        fair_share = least == 0 ? 0 : least + 1;
    }
    if (fair_share_.get() != fair_share) fair_share_.set(fair_share);  // Read for every task.
    can_lend_.set(can_lend());
}

}  // namespace threadpool::detail
