// What the features that wait have in common.

#include "../waiting/shared_word.ipp"
#include "../waiting/unread_error.ipp"
#include "../waiting/wait.ipp"

#include "../sched/features.hh"

namespace threadpool::detail {

void renew_waiting() noexcept {
    renew<WaitGraph>();
}

}  // namespace threadpool::detail
