#pragma once

#include "../../blocking.hh"
#include "primitives.hh"

namespace threadpool::detail {

// Hears when its thread enters and leaves a Blocking scope. Every sleep in the library is inside
// such a scope, except that of a thread with nothing to do; scripts/layers checks this. Both calls
// are made under no lock.
class BlockingListener {
public:
    // The calling thread's listener. It is null inside a scope, so that nested scopes count once.
    static BlockingListener*& current() noexcept { return per_thread<BlockingListener*>(); }

    virtual void on_block() noexcept = 0;
    virtual void on_unblock() noexcept = 0;

    // Ends the outermost scope of this listener's thread, which is inside one. It is for a
    // coroutine that has suspended there, since that may go on on another thread.
    void end_scope() noexcept { scope_->end(); }

    void set_scope(Blocking& scope) noexcept { scope_ = &scope; }

protected:
    ~BlockingListener() = default;

private:
    Blocking* scope_ = nullptr;
};

}  // namespace threadpool::detail
