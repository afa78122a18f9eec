#pragma once

#include <pthread.h>

namespace threadpool::detail {

// Our own waits are not cancellation points: an unwind from one would leave the counts wrong.
class CancellationDeferred {
public:
    CancellationDeferred() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    CancellationDeferred(const CancellationDeferred&) = delete;
    CancellationDeferred& operator=(const CancellationDeferred&) = delete;
    ~CancellationDeferred() { pthread_setcancelstate(before_, &before_); }

private:
    int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace threadpool::detail
