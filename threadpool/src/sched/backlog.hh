#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "../queue/run_queue.hh"
#include "task_source.hh"

namespace threadpool::detail {

// All of a pool's waiting tasks, in its queue or in any other source. It takes no lock.
class Backlog {
public:
    Backlog(const LifeCycle& life, const RunQueue& queue, const TaskSources& sources) noexcept
        : life_(life), queue_(queue), sources_(sources) {}

    // About how many tasks could start now, if that is below `enough`. It is 0 only if none could.
    std::size_t runnable(std::size_t enough = 1) const noexcept {
        const std::size_t queued = queue_.runnable();
        return queued >= enough ? queued : queued + runnable_in_sources(enough - queued);
    }
    std::size_t runnable_in_sources(std::size_t enough = 1) const noexcept {
        return sources_.is_active() && !life_.is_held() ? sources_.runnable(enough) : 0;
    }

    // At least as many as are waiting, apart from those that are being handed to a worker.
    std::size_t size() const noexcept {
        const std::size_t queued = queue_.size();
        return queued + std::min(sources_.backlog(), SIZE_MAX - queued);
    }

    // Whether a task with a lower key is waiting.
    bool has_task_before(std::int64_t key) const noexcept {
        return queue_.has_task_before(key, false) || sources_.has_task_before(key);
    }

    // The claim of a task that joins a source now.
    Claim claim_of(std::int64_t key) const noexcept { return {key, queue_.end_of_backlog()}; }

    // Whether the queue has a task that goes before a source's task with that claim.
    bool queue_goes_before(Claim claim) const noexcept {
        return queue_.has_task_before(claim.key, claim.due != 0) &&
               (queue_.traffic().pops < claim.due || queue_.has_task_before(claim.key, false));
    }

private:
    const LifeCycle& life_;
    const RunQueue& queue_;
    const TaskSources& sources_;
};

}  // namespace threadpool::detail
