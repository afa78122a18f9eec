// What AsioExecutor needs of the pool. Defined in src/async/asio_calls.ipp.
#pragma once

#include "../../executor.hh"
#include "../stop/hold.hh"

namespace threadpool::detail {

// It goes over a queue's bound, and is accepted while the pool is ending. If it is false, the
// handler is still the caller's.
bool offer_handler(const Executor& where, QueuedTask& handler) noexcept;

// Whether the calling thread is one of the pool's workers, and has the turn of any limit.
bool is_running_on(const Executor& where) noexcept;

// It holds wait() and end() back. Throws std::bad_alloc.
Hold track_work(const Executor& where);

}  // namespace threadpool::detail
