// Which programs the rule of waiting promises to finish.
//
// Limits are locks, so a program must take them in one order, which here is that of its places. A
// fixed pool makes no spare, so to a waiter that cannot run its tasks it is a lock too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "program.hh"

namespace programs {

// What a task, and the tasks that are waiting for it, have locked.
struct Locks {
    std::size_t first_free = 0;         // No place from this one on is locked.
    std::optional<std::size_t> turn;    // The task may use this limit's permits, and those outside.
    std::optional<std::size_t> inside;  // The task is sure to be inside this pool.
};

inline bool is_limit(const Program& program, std::size_t place) {
    return program.places[place].kind == Place::Kind::limit;
}

inline bool may_have_bound(const Program& program, std::size_t pool) {
    const auto sets_bound = [pool](const Event& event) {
        return event.kind == Event::Kind::set_max_queued && event.pool == pool;
    };
    return program.places[pool].max_queued != 0 ||
           std::any_of(program.events.begin(), program.events.end(), sets_bound);
}

// Whether a submission there may wait for room in a limit. The tasks ahead may want any lock.
inline bool may_wait_for_room(const Program& program, const Locks& locks, std::size_t place) {
    const std::size_t pool = program.pool_of(place);
    if (!is_limit(program, place) || locks.inside == pool) return false;
    while (is_limit(program, place) && program.places[place].max_queued == 0) {
        place = program.places[place].parent;
    }
    return is_limit(program, place) || may_have_bound(program, pool);
}

inline bool may_call(const Program& program, const Locks& locks, Way way, std::size_t place) {
    const Wait wait = info(way).wait;
    if (way == Way::own_pool) return true;
    const bool only_forks = wait == Wait::forks || wait == Wait::shares;
    if (!only_forks && locks.first_free != 0 && may_wait_for_room(program, locks, place))
        return false;
    if (wait == Wait::none) return true;
    for (; is_limit(program, place); place = program.places[place].parent) {
        const bool is_lent =
            wait != Wait::untraced && locks.turn && program.is_within(*locks.turn, place);
        if (!is_lent && place < locks.first_free) return false;
    }
    const bool serves_itself = only_forks || (wait == Wait::futures && locks.inside == place);
    return serves_itself || program.places[place].kind != Place::Kind::fixed ||
           place >= locks.first_free;
}

// The locks of a call's tasks.
inline Locks locks_within(const Program& program, Locks locks, Way way, std::size_t place) {
    const Wait wait = info(way).wait;
    if (wait == Wait::none) locks = {};
    if (wait == Wait::untraced) locks.turn.reset();
    if (way == Way::own_pool) return {locks.first_free, {}, {}};
    const std::size_t pool = program.pool_of(place);
    const bool may_be_callers = wait == Wait::shares && place == pool && locks.inside != pool;
    locks.inside = may_be_callers ? std::nullopt : std::optional(pool);
    if (place == pool && program.places[pool].kind != Place::Kind::fixed) return locks;

    // A task that has locked something later may not go back to an earlier turn: its sibling could
    // have that turn, and want the later lock. The workers of the turn's own pool are no such lock.
    if (place != pool) {
        locks.turn = place;
    } else if (pool >= locks.first_free) {
        locks.turn.reset();
    }
    locks.first_free = std::max(locks.first_free, place + 1);
    return locks;
}

inline bool must_finish(const Program& program, const Task& task, const Locks& locks) {
    return std::all_of(task.calls.begin(), task.calls.end(), [&](const Call& call) {
        const Locks within = locks_within(program, locks, call.way, call.place);
        return may_call(program, locks, call.way, call.place) &&
               std::all_of(call.tasks.begin(), call.tasks.end(),
                           [&](const Task& child) { return must_finish(program, child, within); });
    });
}

inline bool must_finish(const Program& program) {
    return std::all_of(program.threads.begin(), program.threads.end(),
                       [&program](const Task& thread) { return must_finish(program, thread, {}); });
}

}  // namespace programs
