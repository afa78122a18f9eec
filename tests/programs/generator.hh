// Makes a program from a seed. A seed gives the same program everywhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "rule.hh"
#include "support/random.hh"

namespace programs {

class Generator {
public:
    explicit Generator(std::uint64_t seed) : random_(seed) {}

    Program generate() && {
        program_.budget = 1 + random_.below(3);
        for (std::size_t pools = 1 + random_.below(3); pools != 0; --pools) add_pool();

        // A program that keeps to a few ways goes deeper into them than one that uses all.
        for (std::size_t count = 2 + random_.below(8); count != 0; --count) {
            ways_.push_back(pick<Way>(ways.size()));
        }
        if (random_.one_in(4)) ways_.push_back(Way::enqueue);
        if (random_.one_in(2)) add_events();  // One may set a bound, which limits the calls.
        const std::size_t threads = 1 + random_.below(3);
        for (std::size_t i = 0; i < threads; ++i) {
            tasks_left_ = 1 + random_.below(most_tasks / threads);
            program_.threads.push_back(make_task({}, 0));
        }
        if (random_.one_in(8)) add_probes();
        return std::move(program_);
    }

private:
    static constexpr std::size_t most_tasks = 48;
    static constexpr std::size_t deepest = 5;

    template <typename Enum>
    Enum pick(std::size_t count) {
        return static_cast<Enum>(random_.below(count));
    }

    void add_pool() {
        const std::size_t pool = program_.places.size();
        Place place;
        place.kind = pick<Place::Kind>(3);
        place.width = 1 + random_.below(3);
        place.is_watched = random_.one_in(8);
        if (place.kind != Place::Kind::fixed) {
            place.max_queued = random_.one_in(3) ? 1 + random_.below(3) : 0;
            if (place.max_queued != 0 && random_.one_in(3)) place.max_queued += 10;
            place.ages = random_.one_in(5);
            place.sleeps = random_.one_in(2);
            place.retires = random_.one_in(5);
            place.is_background = place.kind == Place::Kind::on_demand && random_.one_in(20);
        }
        program_.places.push_back(place);
        for (std::size_t limits = random_.below(4); limits != 0; --limits) {
            const std::size_t parent = pool + random_.below(program_.places.size() - pool);
            program_.places.push_back({Place::Kind::limit, 1 + random_.below(5) / 2, parent});
            if (random_.one_in(2)) make_workload(program_.places.back(), place);
        }
    }

    // A wait for room needs the pool's workers, which rule.hh allows for no fixed pool.
    void make_workload(Place& limit, const Place& pool) {
        limit.weight = 1 + random_.below(3);
        limit.sheds = random_.one_in(6);
        if (pool.kind != Place::Kind::fixed && random_.one_in(3)) {
            limit.max_queued = 1 + random_.below(3);
        }
    }

    Task make_task(const Locks& locks, std::size_t depth) {
        Task task;
        task.throws = depth != 0 && random_.one_in(40);
        task.dawdles = random_.one_in(4);
        task.yields = random_.one_in(4);
        for (std::size_t tries = depth == deepest ? 0 : random_.below(3) + (depth < 2 ? 1 : 0);
             tries != 0 && tasks_left_ != 0; --tries) {
            Call call;
            call.way = ways_[random_.below(ways_.size())];
            call.place = random_.below(program_.places.size());
            if (!may_call(program_, locks, call.way, call.place)) {
                call.place = locks.turn.value_or(locks.inside.value_or(call.place));
            }
            if (!may_call(program_, locks, call.way, call.place)) continue;
            call.priority = random_.one_in(4) ? static_cast<std::int64_t>(random_.below(5)) - 2 : 0;
            call.has_label = random_.one_in(8);
            call.follows_token = random_.one_in(4);
            call.keeps_alive = random_.one_in(6);
            if (info(call.way).wait == Wait::futures && random_.one_in(2))
                call.patience = pick<Patience>(patience_names.size());
            if (call.way == Way::enqueue && random_.one_in(2)) call.fillers = random_.below(100);
            call.tasks.resize(std::min(tasks_left_, 1 + random_.below(4)));
            tasks_left_ -= call.tasks.size();
            const Locks within = locks_within(program_, locks, call.way, call.place);
            for (Task& child : call.tasks) child = make_task(within, depth + 1);
            task.calls.push_back(std::move(call));
        }
        return task;
    }

    void add_events() {
        std::size_t after = 0;
        for (std::size_t count = 1 + random_.below(3); count != 0; --count) {
            Event event;
            event.kind = pick<Event::Kind>(Event::names.size());
            event.pool = program_.pool_of(random_.below(program_.places.size()));
            event.after = after += random_.below(8);
            event.amount = 1 + random_.below(3);
            program_.events.push_back(event);
        }
    }

    void add_probes() {
        program_.probes_age = random_.one_in(2);
        program_.probes.resize(2 + random_.below(8));
        for (Probe& probe : program_.probes) {
            probe.entry = pick<Probe::Entry>(Probe::names.size());
            probe.rank = static_cast<std::int64_t>(random_.below(4)) - 1;
            probe.is_old = random_.one_in(2);
        }
    }

    Random random_;
    Program program_;
    std::vector<Way> ways_;
    std::size_t tasks_left_ = 0;
};

inline Program generate(std::uint64_t seed) {
    return Generator(seed).generate();
}

}  // namespace programs
