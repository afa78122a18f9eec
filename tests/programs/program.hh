// A nested program, as data, and its printed form.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace programs {

// A pool, or a limit of an earlier place. A pool's limits come before the next pool.
struct Place {
    enum class Kind : std::uint8_t { fixed, on_demand, borrowing, limit };

    Kind kind = Kind::fixed;
    std::size_t width = 1;   // It is the threads, or a limit's count.
    std::size_t parent = 0;  // A limit is inside that place.
    std::size_t max_queued = 0;
    bool ages = false;
    bool sleeps = false;
    bool retires = false;
    bool is_watched = false;

    // A limit with a weight is a workload. It may have a `max_queued` too.
    std::size_t weight = 0;
    bool sheds = false;

    bool is_background = false;  // Only an on-demand pool is.
};

// How tasks are submitted, and how the submitter waits for them.
enum class Way : std::uint8_t {
    group,
    heap_group,
    stopped_group,
    abandoned_group,
    scoped_group,  // Only its destructor waits.
    endless_group,
    polled_group,
    loop,
    invoke,
    chunks,
    find,
    graph,
    pipeline,
    get,
    then,
    unwrap,
    when_all,
    when_any,
    sleep,
    shared,
    task,
    polled_future,
    blocking_async,
    promise,
    queue,
    coroutine,
    own_pool,
    enqueue,
    try_enqueue,
    timer,
};

// What the rule of waiting makes of a way.
enum class Wait : std::uint8_t {
    forks,     // The waiter can run the tasks on any pool.
    shares,    // The same, and it runs some of them as its own work.
    futures,   // It can run them if it is inside their pool.
    timed,     // It lends its turn, but needs the pool's workers.
    untraced,  // The library cannot see what it waits for.
    none,
};

struct WayInfo {
    const char* name;
    Wait wait;
};

// They are in the order of Way.
inline constexpr std::array<WayInfo, 30> ways{{
    {"group", Wait::forks},
    {"heap_group", Wait::forks},
    {"stopped_group", Wait::forks},
    {"abandoned_group", Wait::forks},
    {"scoped_group", Wait::forks},
    {"endless_group", Wait::futures},
    {"polled_group", Wait::timed},
    {"loop", Wait::shares},
    {"invoke", Wait::shares},
    {"chunks", Wait::shares},
    {"find", Wait::shares},
    {"graph", Wait::shares},
    {"pipeline", Wait::shares},
    {"get", Wait::futures},
    {"then", Wait::futures},
    {"unwrap", Wait::futures},
    {"when_all", Wait::futures},
    {"when_any", Wait::futures},
    {"sleep", Wait::futures},
    {"shared", Wait::futures},
    {"task", Wait::futures},
    {"polled_future", Wait::timed},
    {"blocking_async", Wait::untraced},
    {"promise", Wait::untraced},
    {"queue", Wait::untraced},
    {"coroutine", Wait::untraced},
    {"own_pool", Wait::untraced},
    {"enqueue", Wait::none},
    {"try_enqueue", Wait::none},
    {"timer", Wait::none},
}};
static_assert(static_cast<std::size_t>(Way::timer) + 1 == ways.size());

inline const WayInfo& info(Way way) {
    return ways[static_cast<std::size_t>(way)];
}

// What the caller does to a future before it waits for that.
enum class Patience : std::uint8_t { endless, long_timeout, short_timeout, cancels };
inline constexpr std::array patience_names{"", ", with a long timeout", ", with a short timeout",
                                           ", cancelled"};

struct Call;

struct Task {
    std::vector<Call> calls;
    bool throws = false;   // It does so after its calls.
    bool dawdles = false;  // It gives its CPU up, so that others steal its siblings.
    bool yields = false;   // It lets more urgent tasks in, before each call and after the last.
};

// It submits at least one task.
struct Call {
    Way way = Way::group;
    std::size_t place = 0;
    std::int64_t priority = 0;
    bool has_label = false;
    std::vector<Task> tasks;
    std::size_t fillers = 0;  // So many empty tasks are enqueued first, to make the place busy.
    Patience patience = Patience::endless;
    bool follows_token = false;  // Its handle is until() the token that Event::Kind::stop stops.
    bool keeps_alive = false;
};

// What another thread does to a pool, once that many tasks have started.
struct Event {
    enum class Kind : std::uint8_t {
        pause,
        set_max_threads,
        set_max_queued,
        set_budget,
        set_workloads,
        wait,
        clear,
        stop,
        end,
        finish,
        shutdown,
        no_memory,
        no_threads,
    };
    static constexpr std::array names{
        "pause",    "set_max_threads", "set_max_queued", "set_budget", "set_workloads",
        "wait",     "clear",           "stop",           "end",        "finish",
        "shutdown", "no_memory",       "no_threads"};

    bool may_lose_tasks() const { return kind >= Kind::clear; }
    bool is_shortage() const { return kind >= Kind::no_memory; }

    Kind kind = Kind::pause;
    std::size_t pool = 0;
    std::size_t after = 0;
    std::size_t amount = 1;
};

// One task among several that wait together for a pool's only worker.
struct Probe {
    enum class Entry : std::uint8_t {
        enqueue,
        try_enqueue,
        bulk,
        async,
        spawn,
        then,
        timer,
        schedule,
        outside_group,
        inside_group,
        strand,
        behind_in_strand,
        nested_limit,
        group_on_limit,
        spawn_on_limit,
        until,
        keep_alive,
        task,
        shared_then,
        workload,
        behind_in_workload,
        nested_workload,
    };
    static constexpr std::array names{"enqueue",        "try_enqueue",    "bulk",
                                      "async",          "spawn",          "then",
                                      "timer",          "schedule",       "outside_group",
                                      "inside_group",   "strand",         "behind_in_strand",
                                      "nested_limit",   "group_on_limit", "spawn_on_limit",
                                      "until",          "keep_alive",     "task",
                                      "shared_then",    "workload",       "behind_in_workload",
                                      "nested_workload"};

    Entry entry = Entry::enqueue;
    std::int64_t rank = 0;

    // It is a little less urgent than others of its rank, and comes early enough to age past them.
    bool is_old = false;
};

struct Program {
    std::size_t pool_of(std::size_t place) const {
        while (places[place].kind == Place::Kind::limit) place = places[place].parent;
        return place;
    }

    // Whether `place` is `outer`, or is inside it.
    bool is_within(std::size_t place, std::size_t outer) const {
        while (place != outer && places[place].kind == Place::Kind::limit) {
            place = places[place].parent;
        }
        return place == outer;
    }

    std::size_t budget = 1;
    std::vector<Place> places;
    std::vector<Task> threads;  // Each runs on a thread outside the pools.
    std::vector<Event> events;
    std::vector<Probe> probes;
    bool probes_age = false;
};

// Calls `visit` for the task, and then for each one below it.
template <typename AnyTask, typename Visit>
void for_each_task(AnyTask& task, const Visit& visit) {
    visit(task);
    for (auto& call : task.calls) {
        for (auto& child : call.tasks) for_each_task(child, visit);
    }
}

inline void print(std::ostream& out, const Task& task, std::size_t indent) {
    out << std::string(indent, ' ') << "task" << (task.throws ? ", throws" : "")
        << (task.dawdles ? ", dawdles" : "") << (task.yields ? ", yields" : "") << '\n';
    for (const Call& call : task.calls) {
        out << std::string(indent + 2, ' ') << info(call.way).name << " on " << call.place
            << ", priority " << call.priority << (call.has_label ? ", labelled" : "");
        if (call.fillers != 0) out << ", after " << call.fillers << " fillers";
        out << patience_names[static_cast<std::size_t>(call.patience)]
            << (call.follows_token ? ", until" : "") << (call.keeps_alive ? ", kept alive" : "")
            << '\n';
        for (const Task& child : call.tasks) print(out, child, indent + 4);
    }
}

inline std::ostream& operator<<(std::ostream& out, const Program& program) {
    constexpr std::array kinds{"fixed", "on_demand", "borrowing", "limit"};
    out << "budget " << program.budget << '\n';
    std::size_t number = 0;
    for (const Place& place : program.places) {
        out << number++ << ": " << kinds[static_cast<std::size_t>(place.kind)] << ' '
            << place.width;
        if (place.kind == Place::Kind::limit) out << " of " << place.parent;
        if (place.weight != 0) out << ", weight " << place.weight << (place.sheds ? ", sheds" : "");
        if (place.max_queued != 0) out << ", max_queued " << place.max_queued;
        out << (place.ages ? ", ages" : "") << (place.sleeps ? ", sleeps" : "")
            << (place.retires ? ", retires" : "") << (place.is_watched ? ", watched" : "")
            << (place.is_background ? ", background" : "") << '\n';
    }
    for (const Task& thread : program.threads) print(out, thread, 0);
    for (const Event& event : program.events) {
        out << "after " << event.after
            << " tasks: " << Event::names[static_cast<std::size_t>(event.kind)] << ' '
            << event.amount << " on " << event.pool << '\n';
    }
    for (const Probe& probe : program.probes) {
        out << "probe " << Probe::names[static_cast<std::size_t>(probe.entry)] << ", rank "
            << probe.rank << (probe.is_old ? ", old" : "") << (program.probes_age ? ", ageing" : "")
            << '\n';
    }
    return out;
}

}  // namespace programs
