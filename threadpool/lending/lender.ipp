// Lending threads, and a lent thread's life.

#include <cassert>
#include <exception>
#include <memory>
#include <utility>

#include "../base/errors.hh"
#include "../base/utility.hh"
#include "../os/unwinding.hh"
#include "../pool/spinning.hh"
#include "../shared_threads.hh"
#include "lender.hh"

namespace threadpool::detail {

// Holds the lock, and restores the invariant before releasing it.
class THREADPOOL_ANNOTATE(scoped_lockable) Lender::StateGuard {
public:
    struct AsThread {};

    explicit StateGuard(Lender& lender) noexcept THREADPOOL_ACQUIRES(lender.mutex_)
        : lender_(lender) {
        lender.mutex_.lock();
    }
    StateGuard(Lender& lender, AsThread /*tag*/) noexcept THREADPOOL_ACQUIRES(lender.mutex_)
        : lender_(lender) {
        lender.lock_as_thread();
    }
    StateGuard(const StateGuard&) = delete;
    StateGuard& operator=(const StateGuard&) = delete;
    ~StateGuard() THREADPOOL_RELEASES() THREADPOOL_UNCHECKED {
        const bool needs_thread = lender_.add_searcher(wakeups);
        lender_.publish();
        lender_.mutex_.unlock();
        if (needs_thread) lender_.start_searcher();
    }

    Wakeups wakeups;

private:
    Lender& lender_;
};

// It starts as a searcher.
class Lender::Thread final : public os::ThreadBody {
public:
    Thread(std::shared_ptr<Lender> lender, bool is_counted) noexcept
        : lender_(std::move(lender)), is_counted_(is_counted) {}

    void run() override {
        per_thread<const Lender*>() = lender_.get();
        lender_->settings_.apply_without_signals();
        for (;;) {
            const Loan loan = lender_->await_loan(!is_counted_);
            is_counted_ = true;
            if (!loan.account) return;
            UnwindGuard if_unwound([this] {
                if (!is_forked_child()) lender_->on_thread_unwound();
            });
            serve_loan(*loan.account, *loan.record, worker_wait_);
            if_unwound.cancel();
            if (is_forked_child()) return;
            wait_.spin([this] { return lender_->can_lend_.get(); });
        }
    }

    void exited(os::ExitedThread& self) noexcept override {
        if (is_forked_child()) {
            keep_for_ever(std::move(lender_));
        } else {
            lender_->on_thread_exit(self);
        }
    }

private:
    bool is_forked_child() const noexcept { return lender_->process_.is_forked_child(); }

    std::shared_ptr<Lender> lender_;
    bool is_counted_;  // Whether it is among the lender's `threads_`.

    // What its workers learn outlasts each loan. A new loan costs more than any wakeup.
    AdaptiveWait worker_wait_{timing::longest_wakeup};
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
    await_event(lender.get(), no_deadline, [&self = *lender] {
        os::ExitedThread last;
        const Lock lock(self.mutex_);
        self.last_exited_.swap(last);
        return self.unlent() + self.exiting_ == 0;
    });
}

// The first thread is made under the lock, so that no request is accepted on the strength of one
// that then fails to start.
bool Lender::request(Account& account, WorkerRecord& record) noexcept {
    if (account.has_withdrawn.load(std::memory_order_seq_cst)) return false;
    if (contenders_.load(std::memory_order_relaxed) != 0) {
        record.source = &account;
        record.older = intake_.load(std::memory_order_relaxed);
        while (!intake_.compare_exchange_strong(record.older, &record, std::memory_order_seq_cst,
                                                std::memory_order_relaxed)) {
        }
        if (contenders_.load(std::memory_order_seq_cst) != 0) return true;
        const StateGuard guard(*this);
        collect();
        return true;
    }
    const StateGuard guard(*this);
    if (!has_thread()) {
        if (!start_thread(true)) {
            ++stats_.rejected;
            return false;
        }
        count_thread();
        ++searching_;
    }
    add_request(account, record);
    return true;
}

WorkerRecord* Lender::withdraw(Account& account) noexcept {
    const StateGuard guard(*this);
    account.has_withdrawn.store(true, std::memory_order_seq_cst);
    collect();
    WorkerRecord* const record = account.requests.pop_oldest();
    if (!record) return nullptr;
    if (account.requests.empty()) waiting_.remove(account);
    --stats_.queued;
    ++stats_.discarded;
    return record;
}

void Lender::retry() noexcept {
    if (!can_lend_.get()) return;
    const StateGuard guard(*this);  // Its destructor makes the thread.
}

void Lender::decline_recall() noexcept {
    const StateGuard guard(*this);  // Its destructor shows the recall to the others again.
}

void Lender::give_back(Account& account) noexcept {
    const StateGuard guard(*this, StateGuard::AsThread());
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
    stats.idle_workers = stats.workers - lent_;
    stats.running = lent_;
    stats.thread_creation = std::chrono::nanoseconds(thread_creation_.load());
    return stats;
}

Lender::Loan Lender::await_loan(bool is_new) noexcept {
    for (bool named = false;; named = true) {
        Waiter self;
        {
            StateGuard guard(*this, StateGuard::AsThread());
            if (is_new) count_thread();
            is_new = false;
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
    notify_event(this);
}

// A producer pushes and then reads the count. This changes the count and then reads the intake.
void Lender::lock_as_thread() noexcept THREADPOOL_UNCHECKED {
    if (mutex_.try_lock()) return;
    contenders_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    contenders_.fetch_sub(1, std::memory_order_seq_cst);
    collect();
}

void Lender::collect() noexcept {
    if (!intake_.load(std::memory_order_seq_cst)) return;
    IntrusiveList<WorkerRecord> records;
    for (WorkerRecord* record = intake_.exchange(nullptr, std::memory_order_acquire); record;) {
        WorkerRecord* const older = record->older;
        records.insert_after(nullptr, *record);
        record = older;
    }
    while (WorkerRecord* const record = records.pop_oldest())
        add_request(*static_cast<Account*>(record->source), *record);
}

void Lender::add_request(Account& account, WorkerRecord& record) noexcept {
    if (account.requests.empty()) join_queue(account);
    account.requests.push(record);
    ++stats_.submitted;
    ++stats_.queued;
}

Lender::Loan Lender::lend() noexcept {
    Account& account = *waiting_.oldest();
    WorkerRecord* const record = account.requests.pop_oldest();
    if (account.requests.empty()) waiting_.remove(account);
    set_held(account, account.held.get() + 1);
    account.lent.set(account.lent.get() + 1);
    ++lent_;
    --stats_.queued;
    if (max_free() == 0) notify_event(this);  // close() may have been waiting for this searcher.
    return {&account, record};
}

void Lender::set_held(Account& account, std::size_t held) noexcept {
    held_ = held_ + held - account.held.get();
    pools_with_several_ += held > 1 ? 1U : 0U;
    pools_with_several_ -= account.held.get() > 1 ? 1U : 0U;
    account.held.set(held);
    if (account.requests.empty()) return;
    waiting_.remove(account);
    join_queue(account);
}

// It passes only pools that hold a thread, so it takes no more steps than the budget.
void Lender::join_queue(Account& account) noexcept {
    Account* before = waiting_.newest();
    while (before && before->held.get() > account.held.get()) before = before->older;
    waiting_.insert_after(before, account);
    if (account.held.get() == 0) account.waiting_since = Clock::now();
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

void Lender::count_thread() noexcept {
    threads_.add(1);
    ++stats_.threads_started;
}

// Each record that the budget has room for gets a searcher, as far as there are other CPUs to run
// them. One at a time is enough here, since each comes here again when it takes a record. Returns
// true if the caller must make the thread.
bool Lender::add_searcher(Wakeups& wakeups) noexcept {
    const std::size_t most = std::max(cpu_count() - 1, tuned(1));
    if (!can_lend() ||
        searching_ >= std::min<std::uint64_t>({stats_.queued, max_threads() - held_, most})) {
        return false;
    }
    if (parked_.empty()) {
        ++searching_;
        return true;
    }
    ++stats_.wakeups;
    wake(*parked_.newest(), wakeups);
    return false;
}

bool Lender::start_thread(bool is_counted) noexcept {
    const Clock::time_point start = Clock::now();
    THREADPOOL_DETAIL_TRY {
        auto thread = std::make_unique<Thread>(shared_from_this(), is_counted);
        if (detail::start_worker_thread(std::move(thread), stack_size_)) return false;
    }
    THREADPOOL_DETAIL_CATCH(const std::exception&) {
        return false;
    }
    thread_creation_ += std::chrono::nanoseconds(Clock::now() - start).count();
    return true;
}

// If that fails, a thread may have parked in the belief that this one was coming.
void Lender::start_searcher() noexcept {
    if (start_thread(false)) return;
    {
        Wakeups wakeups;
        const Lock lock(mutex_);
        --searching_;
        if (!parked_.empty()) add_searcher(wakeups);
        publish();
    }
    notify_event(this);
}

void Lender::publish() noexcept {
    std::size_t fair_share = SIZE_MAX;
    if (held_ > max_threads()) {
        fair_share = 0;
    } else if (!waiting_.empty() && searching_ == 0) {
        const std::size_t least = waiting_.oldest()->held.get();
        fair_share = least == 0 ? 0 : least + 1;
        Clock::time_point stay_until;
        if (least == 0 && pools_with_several_ != 0) {
            stay_until = waiting_.oldest()->waiting_since + timing::only_thread_stays;
        }
        only_threads_stay_until_.set_if_changed(stay_until);
    }
    is_over_budget_.set_if_changed(held_ > max_threads());
    if (fair_share_.load(std::memory_order_relaxed) != fair_share) {
        fair_share_.store(fair_share, std::memory_order_relaxed);
    }
    can_lend_.set_if_changed(can_lend());
}

}  // namespace threadpool::detail
