// The task that takes one job of a graph or a pipeline to a worker.
#pragma once

#include "../executor.hh"
#include "../pool/task_context.hh"

namespace threadpool::detail {

class SharedJobs;
struct Job;

class JobHelper {
public:
    JobHelper(SharedJobs& jobs, Job& job) noexcept : jobs_(&jobs), job_(&job) {}
    JobHelper(const JobHelper&) = delete;
    JobHelper& operator=(const JobHelper&) = delete;

    // A job that has not run goes back to its owner.
    ~JobHelper();

    void operator()();

private:
    SharedJobs* jobs_;
    Job* job_;
};

template <>
inline constexpr bool is_relocatable<JobHelper> = true;

// Returns false if out of memory. It is from the user's own file, where the task context is known.
using PackJobHelper = bool (*)(const Cells& cells, ErasedTask& into, SharedJobs& jobs, Job& job);

template <typename = CarriedContext>
bool pack_job_helper(const Cells& cells, ErasedTask& into, SharedJobs& jobs, Job& job) {
    return into.emplace<WithContext<JobHelper>>(cells, jobs, job) != nullptr;
}

}  // namespace threadpool::detail
