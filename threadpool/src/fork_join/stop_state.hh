#pragma once

#include <memory>
#include <utility>

#include "../../detail/intrusive_list.hh"
#include "../../stop.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

// Hears of a stop once, in two steps, because the second runs user code.
class StopListener : public ListLinks<StopListener> {
public:
    // Under the state's lock. It must keep the listener alive until on_stop().
    virtual void pin() noexcept = 0;
    virtual void on_stop() noexcept = 0;

protected:
    ~StopListener() = default;
};

// What a StopSource shares with its tokens. A child owns its parent, and the parent lists it.
// Nothing here recurses, so a chain may be of any length.
class StopState : public ListLinks<StopState>, public std::enable_shared_from_this<StopState> {
public:
    StopState() = default;
    StopState(const StopState&) = delete;
    StopState& operator=(const StopState&) = delete;

    // The outermost destructor on a thread releases the ancestors, one at a time.
    ~StopState() {
        std::shared_ptr<StopState> ancestor = leave_parent();
        std::shared_ptr<StopState>*& outermost = per_thread<Unwinding>().ancestor;
        if (outermost) {
            outermost->swap(ancestor);
            return;
        }
        outermost = &ancestor;
        while (ancestor) std::exchange(ancestor, nullptr).reset();
        outermost = nullptr;
    }

    static std::shared_ptr<StopState> make(const std::shared_ptr<StopState>& parent) {
        auto state = std::make_shared<StopState>();
        if (!parent) return state;
        state->parent_ = parent;
        state->root_ = parent->root_;
        const Lock lock(parent->mutex_);
        parent->children_.push(*state);
        if (parent->is_marked()) state->mark();
        return state;
    }

    // A child is stopped from the same moment as its ancestors. It need ask them only while some
    // stop in the tree has yet to reach all its descendants.
    bool is_stopped() const noexcept {
        const bool is_spreading = root_->spreading_.load(std::memory_order_seq_cst) != 0;
        for (const StopState* state = this; state; state = state->parent_.get()) {
            if (state->is_marked()) return true;
            if (!is_spreading) break;
        }
        return false;
    }

    // Returns true for the call that stopped it. It marks every descendant before it tells any
    // listener, since those run user code.
    static bool stop(std::shared_ptr<StopState> state) noexcept {
        if (state->is_stopped()) return false;
        Atomic<std::size_t>& spreading = state->root_->spreading_;
        spreading.fetch_add(1, std::memory_order_seq_cst);
        const bool is_first = state->mark();
        for (StopState* next = is_first ? state.get() : nullptr; next;
             next = next->next_to_tell_.get()) {
            next->mark_children();
        }
        spreading.fetch_sub(1, std::memory_order_seq_cst);
        for (; is_first && state; state = std::exchange(state->next_to_tell_, nullptr)) {
            while (StopListener* listener = state->pin_listener()) listener->on_stop();
        }
        return is_first;
    }

    // One that comes after the stop is not told.
    void listen(StopListener& listener) noexcept {
        const Lock lock(mutex_);
        listeners_.push(listener);
    }

    // It may have been pinned by now.
    void unlisten(StopListener& listener) noexcept {
        const Lock lock(mutex_);
        if (listeners_.contains(listener)) listeners_.remove(listener);
    }

private:
    struct Unwinding {
        std::shared_ptr<StopState>* ancestor = nullptr;
    };

    bool is_marked() const noexcept { return stopped_.load(std::memory_order_seq_cst); }

    // It is true for one caller, which must tell the listeners and the children.
    bool mark() noexcept { return !stopped_.exchange(true, std::memory_order_seq_cst); }

    void mark_children() noexcept {
        const Lock lock(mutex_);
        for (StopState* child = children_.oldest(); child; child = child->newer) {
            auto alive = child->mark() ? child->weak_from_this().lock() : nullptr;
            if (alive) child->next_to_tell_ = std::exchange(next_to_tell_, std::move(alive));
        }
    }

    StopListener* pin_listener() noexcept {
        const Lock lock(mutex_);
        StopListener* const listener = listeners_.pop_oldest();
        if (listener) listener->pin();
        return listener;
    }

    std::shared_ptr<StopState> leave_parent() noexcept {
        if (!parent_) return nullptr;
        const Lock lock(parent_->mutex_);
        parent_->children_.remove(*this);
        return std::move(parent_);
    }

    std::shared_ptr<StopState> parent_;
    StopState* root_ = this;
    Atomic<bool> stopped_{false};
    Atomic<std::size_t> spreading_{0};  // In a root, this many stops are marking descendants.
    std::shared_ptr<StopState> next_to_tell_;  // It belongs to whoever marked this state.

    Mutex mutex_;
    IntrusiveList<StopState> children_ THREADPOOL_GUARDED_BY(mutex_);
    IntrusiveList<StopListener> listeners_ THREADPOOL_GUARDED_BY(mutex_);
};

}  // namespace threadpool::detail
