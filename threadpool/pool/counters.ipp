// The process-wide totals.

#include <mutex>

#include "../base/utility.hh"
#include "../counters.hh"
#include "counters.hh"

namespace threadpool::detail {

// The tree of every Counters and live pool. A total visits only the nodes below its own. When a
// node goes, its counts and its children pass to its parent.
//
// It is constant-initialised and never destroyed, so pools may come and go before and after main().
class StatsRegistry {
public:
    static StatsRegistry& instance() noexcept {
        static NoDestructor<StatsRegistry> registry;
        return registry.value;
    }

    StatsRegistry() noexcept { for_debugger = this; }

    // The gdb script starts here. It cannot name the static of a function that has been inlined.
    static inline StatsRegistry* volatile for_debugger = nullptr;

    std::mutex& mutex() noexcept { return mutex_; }

    void add(StatsNode& node, Counters* parent) noexcept {
        const std::lock_guard lock(mutex_);
        adopt(parent ? parent->node_ : root_, node);
    }

    void remove(StatsNode& node, const Stats& own_counts) noexcept {
        const std::lock_guard lock(mutex_);
        StatsNode& parent = *node.parent;
        *parent.dead_pools += own_counts;
        parent.children.remove(node);
        while (StatsNode* child = node.children.pop_oldest()) adopt(parent, *child);
    }

    // A null `counters` is the whole process. The walk does not recurse, so any depth will do.
    Stats total(const Counters* counters) noexcept {
        const std::lock_guard lock(mutex_);
        const StatsNode* const top = counters ? &counters->node_ : &root_;
        Stats sum;
        for (const StatsNode* node = top;;) {
            add_own_counts(*node, sum);
            if (!node->children.empty()) {
                node = node->children.oldest();
                continue;
            }
            while (node != top && !node->newer) node = node->parent;
            if (node == top) return sum;
            node = node->newer;
        }
    }

private:
    static void adopt(StatsNode& parent, StatsNode& child) noexcept {
        child.parent = &parent;
        parent.children.push(child);
    }

    static void add_own_counts(const StatsNode& node, Stats& sum) noexcept {
        if (node.dead_pools) {
            sum += *node.dead_pools;
        } else {
            const auto& registration = static_cast<const Registration&>(node);
            sum += registration.read_(registration.pool_);
        }
    }

    std::mutex mutex_;  // Guards every node.
    Stats dead_pools_;
    StatsNode root_{{}, nullptr, {}, &dead_pools_};
};

Registration::Registration(Counters* counters, const void* pool, Read read) noexcept
    : pool_(pool), read_(read) {
    StatsRegistry::instance().add(*this, counters);
}

Registration::~Registration() {
    StatsRegistry::instance().remove(*this, read_(pool_));
}

}  // namespace threadpool::detail

namespace threadpool {

Counters::Counters(Counters* parent) noexcept {
    node_.dead_pools = &dead_pools_;
    detail::StatsRegistry::instance().add(node_, parent);
}

Counters::~Counters() {
    detail::StatsRegistry::instance().remove(node_, dead_pools_);
}

Stats Counters::stats() const noexcept {
    return detail::StatsRegistry::instance().total(this);
}

Stats global_stats() noexcept {
    return detail::StatsRegistry::instance().total(nullptr);
}

}  // namespace threadpool
