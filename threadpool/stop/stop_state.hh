// What a StopSource shares with its tokens.
#pragma once

#include <memory>
#include <utility>

#include "../base/intrusive_list.hh"
#include "../stop.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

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

    // `State` is this class or one derived from it. `parent` may be null.
    template <typename State = StopState, typename... Args>
    static std::shared_ptr<State> make(const std::shared_ptr<StopState>& parent, Args&&... args) {
        auto state = std::make_shared<State>(std::forward<Args>(args)...);
        if (parent) static_cast<StopState&>(*state).join(parent);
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

    // Returns true for the call that stopped it.
    static bool stop(std::shared_ptr<StopState> state) noexcept {
        if (!state->begin_stop()) return false;
        end_stop(std::move(state));
        return true;
    }

    // The first half of stop() marks every descendant, and runs no user code. If it is true, the
    // caller owes the second, which tells the listeners.
    bool begin_stop() noexcept {
        if (is_stopped()) return false;
        root_->spreading_.fetch_add(1, std::memory_order_seq_cst);
        const bool is_first = mark();
        for (StopState* next = is_first ? this : nullptr; next; next = next->next_to_tell_.get()) {
            next->mark_children();
        }
        root_->spreading_.fetch_sub(1, std::memory_order_seq_cst);
        return is_first;
    }

    static void end_stop(std::shared_ptr<StopState> state) noexcept {
        for (; state; state = std::exchange(state->next_to_tell_, nullptr)) {
            while (StopListener* listener = state->pin_listener()) listener->on_stop();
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
    struct Unwinding {
        std::shared_ptr<StopState>* ancestor = nullptr;
    };

    void join(const std::shared_ptr<StopState>& parent) noexcept {
        parent_ = parent;
        root_ = parent->root_;
        const Lock lock(parent->mutex_);
        parent->children_.push(*this);
        if (parent->is_marked()) mark();
    }

    bool is_marked() const noexcept { return stopped_.load(std::memory_order_seq_cst); }

    // Returns true for one caller, which must tell the listeners and the children.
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
        StopListener* listener = listeners_.pop_oldest();
        while (listener && !listener->pin()) listener = listeners_.pop_oldest();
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
