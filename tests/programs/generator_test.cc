// The generator and the shrinker themselves. They run no program.
#include "generator.hh"

#include <doctest/doctest.h>

#include <set>
#include <sstream>

#include "shrink.hh"

namespace programs {
namespace {

std::string text_of(const Program& program) {
    std::ostringstream out;
    out << program;
    return out.str();
}

// Calls `visit(outer, inner)` for each call that a task of another makes.
template <typename Visit>
void for_each_nesting(const Program& program, Visit visit) {
    for (const Task& thread : program.threads) {
        for_each_task(thread, [&visit](const Task& task) {
            for (const Call& outer : task.calls) {
                for (const Task& child : outer.tasks) {
                    for (const Call& inner : child.calls) visit(outer, inner);
                }
            }
        });
    }
}

}  // namespace

TEST_CASE("a seed gives one program, which must finish, and seeds nest every way in every other") {
    CHECK(text_of(generate(1)) == text_of(generate(1)));
    CHECK(text_of(generate(1)) != text_of(generate(2)));
    std::set<std::pair<Way, Way>> nestings;
    std::set<Way> on_own_limit;
    for (std::uint64_t seed = 1; seed <= 3000; ++seed) {
        const Program program = generate(seed);
        REQUIRE(must_finish(program));
        for_each_nesting(program, [&](const Call& outer, const Call& inner) {
            nestings.emplace(outer.way, inner.way);
            if (outer.place == inner.place && is_limit(program, inner.place))
                on_own_limit.insert(inner.way);
        });
    }
    CHECK(nestings.size() == ways.size() * ways.size());
    CHECK((on_own_limit.count(Way::get) == 1 && on_own_limit.count(Way::loop) == 1));
}

TEST_CASE("strands that wait for each other are no program that must finish") {
    const auto waits = [](std::size_t holder, std::size_t wanted) {
        const Task inner{{Call{Way::get, wanted, 0, false, {Task()}}}};
        return Task{{Call{Way::get, holder, 0, false, {inner}}}};
    };
    Program program;
    program.places = {{Place::Kind::on_demand}, {Place::Kind::limit}, {Place::Kind::limit}};
    program.threads = {waits(1, 2), waits(1, 1)};
    CHECK(must_finish(program));
    program.threads.push_back(waits(2, 1));
    CHECK(!must_finish(program));
}

TEST_CASE("shrinking leaves only what the failure needs") {
    const auto fails = [](const Program& program) {
        bool found = false;
        for_each_nesting(program, [&found](const Call& outer, const Call& inner) {
            found = found || (outer.way == Way::loop && inner.way == Way::get);
        });
        return found;
    };
    int shrunk = 0;
    for (std::uint64_t seed = 1; shrunk < 10; ++seed) {
        if (!fails(generate(seed))) continue;
        const Program small = shrink(generate(seed), fails);
        REQUIRE((fails(small) && small.threads.size() == 1));
        std::size_t tasks = 0;
        for_each_task(small.threads[0], [&tasks](const Task& /*task*/) { ++tasks; });
        INFO(text_of(small));
        CHECK((tasks == 3 && small.events.empty() && small.probes.empty()));
        ++shrunk;
    }
}

}  // namespace programs
