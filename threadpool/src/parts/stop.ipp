// Tokens, and work that waits outside its pool.

#include "../stop/pending_set.ipp"
#include "../stop/pending_work.ipp"
#include "../stop/services.ipp"
#include "../stop/stop.ipp"
#include "../stop/stop_terms.ipp"

#include "../sched/features.hh"

namespace threadpool::detail {

void renew_stop() noexcept {
    renew<RetiredServices>();
}

}  // namespace threadpool::detail
