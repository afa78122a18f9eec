// Labels, and the watching of tasks.

#include "../inspect/sleepers.ipp"
#include "../inspect/watch.ipp"

#include "../sched/features.hh"

namespace threadpool::detail {

std::shared_ptr<const Origin> capture_label() noexcept {
    return Watch::capture_label();
}

void renew_labels() noexcept {
    renew<Sleepers>();
}

}  // namespace threadpool::detail
