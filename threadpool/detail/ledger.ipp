// Part of thread.cc: the process-wide totals.

#include <mutex>

#include "../counters.hh"
#include "immortal.hh"

namespace threadpool::detail {

// Every live pool and Counters, and the totals of the dead pools. Constant-initialised and never
// destroyed, so pools may come and go before and after main().
class Ledger {
public:
    static Ledger& instance() noexcept {
        static Immortal<Ledger> ledger;
        return ledger.value;
    }

    std::mutex& mutex() noexcept { return mutex_; }

    void open(Counters& counters) noexcept {
        const std::lock_guard lock(mutex_);
        counters_.push(counters);
    }

    void open(Account& account) noexcept {
        const std::lock_guard lock(mutex_);
        accounts_.push(account);
    }

    void close(Counters& closing) noexcept {
        const std::lock_guard lock(mutex_);
        counters_.remove(closing);
        pass_children_up(counters_, closing);
        pass_children_up(accounts_, closing);
    }

    void close(Account& account) noexcept {
        const Stats last = account.read_(account.pool_);
        const std::lock_guard lock(mutex_);
        accounts_.remove(account);
        dead_pools_ += last;
        for (Counters* above = account.parent_; above; above = above->parent_) {
            above->dead_pools_ += last;
        }
    }

    // A null `root` is the whole process.
    Stats total(const Counters* root) noexcept {
        const std::lock_guard lock(mutex_);
        Stats sum = root ? root->dead_pools_ : dead_pools_;
        for (const Account* account = accounts_.oldest(); account; account = account->newer) {
            const Counters* above = account->parent_;
            while (above && above != root) above = above->parent_;
            if (above == root) sum += account->read_(account->pool_);
        }
        return sum;
    }

private:
    template <typename Node>
    static void pass_children_up(IntrusiveList<Node>& nodes, const Counters& closing) noexcept {
        for (Node* node = nodes.oldest(); node; node = node->newer) {
            if (node->parent_ == &closing) node->parent_ = closing.parent_;
        }
    }

    std::mutex mutex_;
    IntrusiveList<Counters> counters_;
    IntrusiveList<Account> accounts_;
    Stats dead_pools_;
};

Account::Account(Counters* parent, const void* pool, Read read) noexcept
    : parent_(parent), pool_(pool), read_(read) {
    Ledger::instance().open(*this);
}

Account::~Account() {
    Ledger::instance().close(*this);
}

}  // namespace threadpool::detail

namespace threadpool {

Counters::Counters(Counters* parent) noexcept : parent_(parent) {
    detail::Ledger::instance().open(*this);
}

Counters::~Counters() {
    detail::Ledger::instance().close(*this);
}

Stats Counters::stats() const noexcept {
    return detail::Ledger::instance().total(this);
}

Stats global_stats() noexcept {
    return detail::Ledger::instance().total(nullptr);
}

}  // namespace threadpool
