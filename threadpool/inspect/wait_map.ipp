// Builds the graph of who waits for whom, and puts its findings into words.

#include <algorithm>
#include <iterator>

#include "../group/task_set.hh"
#include "../limit/limit.hh"
#include "../pool/scheduler.hh"
#include "../waiting/wait.hh"
#include "live_tasks.hh"
#include "wait_map.hh"

namespace threadpool::detail {
namespace {

bool is_inside(const Sleeper& sleeper, const Scheduler* pool) noexcept {
    const Frame* frame = sleeper.frame;
    while (frame && frame->pool() != pool) frame = frame->outer();
    return frame || sleeper.worker_of == pool;
}

std::string describe_task(std::uint64_t id, const char* if_unwatched) {
    return id != 0 ? "task " + std::to_string(id) : if_unwatched;
}

// It is empty for a future that only passes on what others give it.
std::string describe_future(const Dependency& future) {
    if (future.kind == Dependency::Kind::promise) return "a promise";
    if (future.kind == Dependency::Kind::sleep) return "a sleep";
    if (future.kind == Dependency::Kind::queued) return describe_task(future.task, "a queued task");
    return describe_task(future.task,
                         future.kind == Dependency::Kind::running ? "a running task" : "");
}

}  // namespace

void WaitMap::read(const std::vector<FutureState*>& suspended) {
    Sleepers& sleepers = Sleepers::instance();
    {
        const Lock lock(sleepers.mutex);
        for (const Sleeper* one = sleepers.all.oldest(); one; one = one->newer) add_sleeper(*one);
        for (const Id thread : threads_) add_wait_of(thread);
        for (FutureState* const state : suspended) node_of(*state);
        while (!unexpanded_.empty()) {
            const Id future = unexpanded_.back();
            unexpanded_.pop_back();
            expand(future);
        }
        add_shortages();
        for (const Id thread : threads_) subjects_[thread].waits_for = describe_sleep(thread);
    }

    // A sleeper's own entry has come first.
    for (Id id = 0; id < subjects_.size(); ++id) {
        Subject& subject = subjects_[id];
        if (subject.task == 0) continue;
        tasks_.emplace(subject.task, id);
        if (subject.future && !subject.future->inputs.empty())
            subject.waits_for = describe_inputs(nodes_[id].awaited);
    }
}

std::string WaitMap::waits_for(std::uint64_t task) const {
    const auto found = tasks_.find(task);
    if (found == tasks_.end()) return {};
    const Subject& subject = subjects_[found->second];
    return subject.future && subject.future->inputs.empty() ? "" : subject.waits_for;
}

Cycle WaitMap::cycles(const std::vector<TaskInfo>& tasks, bool heeds_stops) const {
    std::vector<Id> starts;
    for (const TaskInfo& task : tasks) {
        if (const auto found = tasks_.find(task.id); found != tasks_.end())
            starts.push_back(found->second);
    }
    const std::vector<bool> in_cycle = StuckNodes::in_cycles(nodes_, starts, heeds_stops);
    Cycle cycle;
    for (Id id = 0; id < subjects_.size(); ++id) {
        if (in_cycle[id] && subjects_[id].task != 0)
            cycle.emplace(subjects_[id].task, subjects_[id].waits_for);
    }

    // The cycle itself may be of tasks that nobody watches.
    if (cycle.empty() && std::find(in_cycle.begin(), in_cycle.end(), true) != in_cycle.end())
        cycle.emplace(0, "each other");
    return cycle;
}

WaitMap::Id WaitMap::add(std::size_t enough) {
    subjects_.emplace_back();
    nodes_.push_back({{}, enough});
    return nodes_.size() - 1;
}

void WaitMap::add_sleeper(const Sleeper& sleeper) {
    const Id thread = threads_.emplace_back(add(sleeper.is_timed ? StuckNodes::never : 1));
    subjects_[thread].sleeper = &sleeper;
    if (sleeper.task) subjects_[thread].task = sleeper.task->header.id;
    const auto add_permits = [&](const Permits* permits) {
        for (; permits; permits = permits->outer())
            permits->for_each_own_permit(
                [&](const Limiter& own) { holders_[&own].push_back(thread); });
    };
    add_permits(sleeper.permits);
    for (const Frame* frame = sleeper.frame; frame; frame = frame->outer()) {
        if (frame->work()) running_.emplace(frame->work(), thread);
        if (frame->wait()) add_permits(frame->wait()->permits());
    }
}

void WaitMap::add_wait_of(Id thread) {
    const WaitReason& reason = subjects_[thread].sleeper->reason;
    std::vector<Id> awaited;
    if (reason.kind == WaitReason::Kind::future) {
        awaited.push_back(node_of(*static_cast<FutureState*>(reason.subject)));
    } else if (reason.kind == WaitReason::Kind::forks) {
        awaited.push_back(add_forks(reason));
    } else if (reason.kind == WaitReason::Kind::pool) {
        std::copy_if(threads_.begin(), threads_.end(), std::back_inserter(awaited), [&](Id other) {
            return other != thread && subjects_[other].sleeper->worker_of == reason.pool;
        });
    } else if (reason.kind == WaitReason::Kind::room && !reason.may_be_stopped &&
               reason.pool->admission().is_waiting(*static_cast<const Waiter*>(reason.subject))) {
        awaited.push_back(workers_of(*reason.pool));
    }
    nodes_[thread].awaited = std::move(awaited);
}

// A waiter runs its own forks, so they need no worker.
WaitMap::Id WaitMap::add_forks(const WaitReason& reason) {
    const auto& set = *static_cast<const TaskSet*>(reason.subject);
    const Id forks = add(1);
    const auto [first, last] = running_.equal_range(&set);
    for (auto running = first; running != last; ++running)
        nodes_[forks].awaited.push_back(running->second);
    if (set.limiter && !set.cancelled() && !reason.pool->life().is_halted() &&
        static_cast<Limit*>(set.limiter)->has_task_of(set)) {
        const Id queued = add(1);
        nodes_[queued].may_be_stopped = set.follows_token();
        nodes_[forks].awaited.push_back(queued);
        queued_.push_back({queued, nullptr, set.limiter});
    }
    return forks;
}

WaitMap::Id WaitMap::node_of(FutureState& state) {
    if (const auto found = known_.find(&state); found != known_.end()) return found->second;
    const Id future = add(StuckNodes::never);
    state.retain();
    subjects_[future].state.reset(&state);
    known_.emplace(&state, future);
    unexpanded_.push_back(future);
    return future;
}

void WaitMap::expand(Id future) {
    using Kind = Dependency::Kind;
    Dependency found(*subjects_[future].state);
    StuckNodes::Node node{{}, 1, found.may_be_stopped};
    for (const StatePointer<FutureState>& input : found.inputs)
        node.awaited.push_back(node_of(*input));
    if (found.kind == Kind::any) node.enough = node.awaited.size();
    if (found.kind == Kind::timeout || found.kind == Kind::moving) node.enough = StuckNodes::never;
    if (const auto running = running_.find(found.work); running != running_.end())
        node.awaited.push_back(running->second);
    if (Scheduler* const pool = found.where.live(); pool && !pool->life().is_halted()) {
        queued_.push_back({future, pool, found.where.limiter()});
    }
    nodes_[future] = std::move(node);
    subjects_[future].task = found.task;
    subjects_[future].future.emplace(std::move(found));
}

// By the rule of waiting, a task needs no permit that is held by one which waits for it. Nor does
// it need a worker, if it has such a permit or if its waiter is inside its pool.
void WaitMap::add_shortages() {
    std::map<const void*, std::set<Id>> served;  // They are by limiter, and by pool.
    const auto is_served = [&](const void* by, Id task, const auto& find) {
        auto found = served.find(by);
        if (found == served.end()) found = served.emplace(by, find()).first;
        return found->second.count(task) != 0;
    };
    std::vector<std::pair<Id, Id>> edges;
    for (const Queued& task : queued_) {
        bool needs_worker =
            task.pool && !is_served(task.pool, task.node, [&] {
                std::vector<Id> insiders;
                std::copy_if(
                    threads_.begin(), threads_.end(), std::back_inserter(insiders),
                    [&](Id thread) { return is_inside(*subjects_[thread].sleeper, task.pool); });
                return needed_by(insiders, true);
            });
        const std::size_t before = edges.size();
        for (const Limiter* limiter = task.limiter; limiter; limiter = limiter->outer) {
            if (is_served(limiter, task.node,
                          [&] { return needed_by(holders_[limiter], false); })) {
                needs_worker = false;
            } else if (holders_[limiter].size() >= static_cast<const Limit*>(limiter)->permits()) {
                edges.emplace_back(task.node, permits_of(*limiter));
            }
        }
        subjects_[task.node].waits_for =
            edges.size() != before ? "its turn in a strand or a limit" : "a worker";
        if (needs_worker) edges.emplace_back(task.node, workers_of(*task.pool));
    }
    for (const auto& [task, shortage] : edges) nodes_[task].awaited.push_back(shortage);
}

WaitMap::Id WaitMap::permits_of(const Limiter& limiter) {
    if (const auto found = known_.find(&limiter); found != known_.end()) return found->second;
    const Id permits = add(static_cast<const Limit&>(limiter).permits());
    nodes_[permits].awaited = holders_[&limiter];
    known_.emplace(&limiter, permits);
    return permits;
}

WaitMap::Id WaitMap::workers_of(Scheduler& pool) {
    if (const auto found = known_.find(&pool); found != known_.end()) return found->second;
    const Id workers = add(std::max<std::size_t>(pool.workers().most_ever(), 1));
    for (const Id thread : threads_) {
        if (subjects_[thread].sleeper->worker_of == &pool)
            nodes_[workers].awaited.push_back(thread);
    }
    known_.emplace(&pool, workers);
    return workers;
}

// The work that those threads wait for. That may wait for more, on threads of its own.
std::set<WaitMap::Id> WaitMap::needed_by(const std::vector<Id>& threads, bool only_directly) const {
    std::set<Id> needed;
    for (std::vector<Id> next = threads; !next.empty();) {
        const Id id = next.back();
        next.pop_back();
        const Sleeper* const sleeper = subjects_[id].sleeper;
        if (sleeper && !sleeper->reason.is_for_work()) continue;
        for (const Id awaited : nodes_[id].awaited) {
            if (only_directly && subjects_[awaited].sleeper) continue;
            if (needed.insert(awaited).second) next.push_back(awaited);
        }
    }
    return needed;
}

std::string WaitMap::describe_sleep(Id thread) const {
    using Kind = WaitReason::Kind;
    const Sleeper& sleeper = *subjects_[thread].sleeper;
    const std::string limit = sleeper.is_timed ? ", with a time limit" : "";
    switch (sleeper.reason.kind) {
        case Kind::future:
            return describe_inputs(nodes_[thread].awaited) + limit;
        case Kind::forks:
            return "the tasks of a group or a loop" + limit;
        case Kind::item:
            return "an item in a queue" + limit;
        case Kind::item_room:
            return "room in a queue" + limit;
        case Kind::pool:
            return "a pool to run out of tasks" + limit;
        case Kind::room:
            return "room in a pool's queue" + limit;
        case Kind::limit_room:
            return "room in the queue of a limit or a workload" + limit;
        case Kind::other_thread:
            break;
    }
    return "another thread";
}

// It names the nearest few things that those futures depend on.
std::string WaitMap::describe_inputs(const std::vector<Id>& first) const {
    constexpr std::size_t most_named = 4;
    constexpr std::size_t most_seen = 1000;
    std::vector<Id> seen = first;
    std::vector<std::string> names;
    bool has_choice = false;
    bool has_timeout = false;
    for (std::size_t next = 0; next < std::min(seen.size(), most_seen); ++next) {
        const Dependency& future = *subjects_[seen[next]].future;
        has_choice =
            has_choice || (future.kind == Dependency::Kind::any && future.inputs.size() > 1);
        has_timeout = has_timeout || future.kind == Dependency::Kind::timeout;
        const std::string name = describe_future(future);
        const std::vector<Id>& inputs = nodes_[seen[next]].awaited;
        if (name.empty() && seen.size() < most_seen)
            seen.insert(seen.end(), inputs.begin(), inputs.end());
        if (!name.empty() && std::find(names.begin(), names.end(), name) == names.end())
            names.push_back(name);
        if (names.size() > most_named) {
            names.back() = "others";
            break;
        }
    }
    std::string words = names.empty() ? "a future" : "";
    for (const std::string& name : names) {
        if (!words.empty()) words += has_choice ? " or " : " and ";
        words += name;
    }
    return has_timeout ? words + ", with a timeout" : words;
}

}  // namespace threadpool::detail
