#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "../../detail/errors.hh"
#include "../waiting/wait.hh"
#include "shared_result.hh"

namespace threadpool::detail {

// One waiter's search through the shared results that its future depends on, at any depth.
class SharedSearch {
public:
    // Calls `find(tracer, is_optional)` with the rewound tracer of each, until that is true. Out of
    // memory, it leaves their steps to the workers.
    template <typename Find>
    bool search(const Tracer& own, Wait& wait, Topics& topics, const Find& find) noexcept {
        THREADPOOL_DETAIL_TRY {
            std::vector<Found> found = reach(own);
            if (found.empty() && found_.empty()) return false;
            std::vector<const void*> subjects;
            subjects.reserve(found.size());
            for (const Found& one : found) subjects.push_back(one.result->subject());
            wait.open();
            wait.swap_other_subjects(subjects);
            found_.swap(found);
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {}
        topics |= topic::shared;
        for (const Found& one : found_) {
            if (one.result->trace([&](Tracer& tracer) {
                    return tracer.rewind(), find(tracer, one.is_optional);
                })) {
                return true;
            }
        }
        return false;
    }

private:
    struct Found {
        std::shared_ptr<SharedResult> result;
        bool is_optional;
    };

    // The vector is also the queue of a breadth-first search.
    static std::vector<Found> reach(const Tracer& own) {
        std::vector<Found> found;
        std::map<const SharedResult*, std::size_t> places;
        const auto add_from = [&](const Tracer& tracer, bool is_optional) {
            tracer.visit_shared([&](SharedResult& result, bool is_optional_here) {
                const auto [place, is_new] = places.emplace(&result, found.size());
                if (is_new) found.push_back({result.shared_from_this(), true});
                if (!is_optional && !is_optional_here) found[place->second].is_optional = false;
            });
            return false;
        };
        add_from(own, false);
        for (std::size_t next = 0; next < found.size();
             ++next) {  // NOLINT(modernize-loop-convert): it grows
            const Found one = found[next];
            one.result->trace([&](Tracer& tracer) { return add_from(tracer, one.is_optional); });
        }
        return found;
    }

    std::vector<Found> found_;  // They keep the wait's other subjects alive.
};

}  // namespace threadpool::detail
