// Makes a failing program smaller, for as long as it still fails.
#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

#include "rule.hh"

namespace programs {

// Makes the n-th of the simplifications that a program allows, the largest first.
class Simplifier {
public:
    explicit Simplifier(std::size_t number) : left_(number) {}

    // Returns false if there are not that many.
    bool apply(Program& program) {
        if (erase_one(program.threads) || erase_one(program.events) || erase_one(program.probes)) {
            return true;
        }
        for (Task& thread : program.threads) {
            if (simplify(program, thread)) return true;
        }
        for (Place& place : program.places) {
            if (reset(place.max_queued) || reset(place.ages) || reset(place.sleeps) ||
                reset(place.retires) || reset(place.is_watched) || reset(place.sheds) ||
                reset(place.is_background) || reset(place.weight) || reset(place.width, 1) ||
                (place.kind != Place::Kind::limit && reset(place.kind, Place::Kind::on_demand))) {
                return true;
            }
        }
        return drop_unused_place(program);
    }

private:
    bool is_next() { return left_-- == 0; }

    template <typename T>
    bool reset(T& value, const std::type_identity_t<T>& plain = {}) {
        if (value == plain || !is_next()) return false;
        value = plain;
        return true;
    }

    template <typename T>
    bool erase_one(std::vector<T>& items) {
        for (auto item = items.begin(); item != items.end(); ++item) {
            if (is_next()) return items.erase(item), true;
        }
        return false;
    }

    bool simplify(const Program& program, Task& task) {
        if (erase_one(task.calls)) return true;
        for (Call& call : task.calls) {
            if (call.tasks.size() > 1 && erase_one(call.tasks)) return true;
            for (Task& child : call.tasks) {
                if (is_next()) return task = Task(std::move(child)), true;
                if (simplify(program, child)) return true;
            }
            if (reset(call.priority) || reset(call.has_label) || reset(call.fillers) ||
                reset(call.patience) || reset(call.follows_token) || reset(call.keeps_alive) ||
                reset(call.place, program.pool_of(call.place))) {
                return true;
            }
        }
        return reset(task.throws) || reset(task.dawdles) || reset(task.yields);
    }

    // Only the last can go without renumbering the rest.
    bool drop_unused_place(Program& program) {
        const std::size_t last = program.places.size() - 1;
        bool is_used = last == 0;
        for (const Event& event : program.events) is_used = is_used || event.pool == last;
        for (const Task& thread : program.threads) {
            for_each_task(thread, [&](const Task& task) {
                for (const Call& call : task.calls) is_used = is_used || call.place == last;
            });
        }
        if (is_used || !is_next()) return false;
        program.places.pop_back();
        return true;
    }

    std::size_t left_;
};

// No single simplification of the result both must finish and `fails`.
inline Program shrink(Program program, const std::function<bool(const Program&)>& fails) {
    for (bool has_shrunk = true; std::exchange(has_shrunk, false);) {
        for (std::size_t number = 0;;) {
            Program smaller = program;
            if (!Simplifier(number).apply(smaller)) break;
            if (must_finish(smaller) && fails(smaller)) {
                program = std::move(smaller);
                has_shrunk = true;
            } else {
                ++number;
            }
        }
    }
    return program;
}

}  // namespace programs
