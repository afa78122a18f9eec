// What a StopSource shares with its tokens.
#pragma once

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "../base/intrusive_list.hh"
#include "../stop.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

// What a StopSource shares with its tokens. A child owns its parents, and they list it. It has a
// second parent only if it is from either(). Nothing here recurses, so a chain may be of any
// length.
class StopState : public std::enable_shared_from_this<StopState> {
public:
    explicit StopState(bool has_real_deadline = false) noexcept
        : has_real_deadline_(has_real_deadline) {}
    StopState(const StopState&) = delete;
    StopState& operator=(const StopState&) = delete;
    ~StopState();

    // `State` is this class or one derived from it. `parent` may be null.
    template <typename State = StopState, typename... Args>
    static std::shared_ptr<State> make(const std::shared_ptr<StopState>& parent, Args&&... args) {
        auto state = std::make_shared<State>(std::forward<Args>(args)...);
        StopState& child = *state;
        if (parent) child.join(child.links_[0], parent);
        return state;
    }

    // One that stops when either does. Each may be null, and then it is the other.
    static std::shared_ptr<StopState> either(const std::shared_ptr<StopState>& one,
                                             const std::shared_ptr<StopState>& other);

    static StopToken token_of(std::shared_ptr<StopState> state) noexcept {
        return StopToken(std::move(state));
    }
    static StopSource source_of(std::shared_ptr<StopState> state) noexcept {
        return {std::in_place, token_of(std::move(state))};
    }

    // Whether a Timers that is not a ManualPool's is to stop it, or one of its ancestors.
    bool has_real_deadline() const noexcept { return has_real_deadline_; }

    // A child is stopped from the same moment as its first parent. It need ask its ancestors only
    // while some stop in their tree has yet to reach all its descendants.
    bool is_stopped() const noexcept {
        const bool is_spreading = root_->spreading_.load(std::memory_order_seq_cst) != 0;
        for (const StopState* state = this; state; state = state->links_[0].parent.get()) {
            if (state->is_marked()) return true;
            if (!is_spreading) break;
        }
        return false;
    }

    // Returns true for the call that stopped it.
    static bool stop(std::shared_ptr<StopState> state) noexcept {
        if (!state->begin_stop()) return false;
        end_stop(std::move(state));
        return true;
    }

    // The first half of stop() marks every descendant, and runs no user code. If it is true, the
    // caller owes the second, which tells the listeners.
    //
    // A child that is reached through its second parent is in another tree, so its stop begins
    // afresh there.
    bool begin_stop() noexcept {
        std::shared_ptr<StopState> in_other_trees;
        StopState* last = spread(in_other_trees);
        if (!last) return false;
        while (std::shared_ptr<StopState> other = std::move(in_other_trees)) {
            in_other_trees = std::move(other->next_to_stop_);
            StopState* const end = other->spread(in_other_trees);
            if (!end) continue;
            last->next_to_tell_ = std::move(other);
            last = end;
        }
        return true;
    }

    static void end_stop(std::shared_ptr<StopState> state) noexcept {
        while (state) {
            while (StopListener* listener = state->pin_listener()) listener->on_stop();
            state = std::shared_ptr<StopState>(std::move(state->next_to_tell_));
        }
    }

    // Returns false if it has stopped, and then the listener will not be told.
    bool listen(StopListener& listener) noexcept {
        const Lock lock(mutex_);
        if (is_stopped()) return false;
        listeners_.push(listener);
        return true;
    }

    // It may have been pinned by now.
    void unlisten(StopListener& listener) noexcept {
        const Lock lock(mutex_);
        if (listeners_.contains(listener)) listeners_.remove(listener);
    }

private:
    struct Link : ListLinks<Link> {
        StopState* child = nullptr;
        std::shared_ptr<StopState> parent;
    };

    // Those that a destructor has yet to release.
    struct Ancestors {
        void add(std::shared_ptr<StopState> state) noexcept;
        bool release_one() noexcept;

        std::shared_ptr<StopState> first;
        std::vector<std::shared_ptr<StopState>> others;
    };

    // The state has no listener or child yet.
    void join(Link& link, const std::shared_ptr<StopState>& parent) noexcept {
        link.child = this;
        link.parent = parent;
        if (&link == links_.data()) {
            root_ = parent->root_;
            has_real_deadline_ = has_real_deadline_ || parent->has_real_deadline_;
        }
        const Lock lock(parent->mutex_);
        parent->children_.push(link);
        if (parent->is_stopped()) mark();
    }

    // Returns the parent, which may be null.
    static std::shared_ptr<StopState> leave(Link& link) noexcept {
        if (!link.parent) return nullptr;
        const Lock lock(link.parent->mutex_);
        link.parent->children_.remove(link);
        return std::move(link.parent);
    }

    // Marks the state and its descendants in this tree, and lists them after it. Returns the last,
    // or null if the state had stopped already.
    StopState* spread(std::shared_ptr<StopState>& in_other_trees) noexcept {
        if (is_stopped()) return nullptr;
        root_->spreading_.fetch_add(1, std::memory_order_seq_cst);
        StopState* last = nullptr;
        for (StopState* next = mark() ? this : nullptr; next; next = next->next_to_tell_.get()) {
            next->mark_children(in_other_trees);
            last = next;
        }
        root_->spreading_.fetch_sub(1, std::memory_order_seq_cst);
        return last;
    }

    bool is_marked() const noexcept { return stopped_.load(std::memory_order_seq_cst); }

    // Returns true for one caller, which must tell the listeners and the children.
    bool mark() noexcept { return !stopped_.exchange(true, std::memory_order_seq_cst); }

    void mark_children(std::shared_ptr<StopState>& in_other_trees) noexcept {
        const Lock lock(mutex_);
        for (Link* link = children_.oldest(); link; link = link->newer) {
            StopState& child = *link->child;
            const bool is_in_tree = link == child.links_.data();
            if (is_in_tree && !child.mark()) continue;
            std::shared_ptr<StopState> alive = child.weak_from_this().lock();
            if (!alive) continue;
            std::shared_ptr<StopState>& list = is_in_tree ? next_to_tell_ : in_other_trees;
            (is_in_tree ? child.next_to_tell_ : child.next_to_stop_) = std::move(list);
            list = std::move(alive);
        }
    }

    StopListener* pin_listener() noexcept {
        const Lock lock(mutex_);
        StopListener* listener = listeners_.pop_oldest();
        while (listener && !listener->pin()) listener = listeners_.pop_oldest();
        return listener;
    }

    std::array<Link, 2> links_;
    StopState* root_ = this;  // It is reached through first parents.
    bool has_real_deadline_;
    Atomic<bool> stopped_{false};
    Atomic<std::size_t> spreading_{0};  // In a root, this many stops are marking descendants.
    std::shared_ptr<StopState> next_to_tell_;  // It belongs to whoever marked this state.
    std::shared_ptr<StopState> next_to_stop_;  // It belongs to whoever marked its second parent.

    Mutex mutex_;
    IntrusiveList<Link> children_ THREADPOOL_GUARDED_BY(mutex_);
    IntrusiveList<StopListener> listeners_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
