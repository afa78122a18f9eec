// How a thief finds the deques that have tasks.
#include "support/support.hh"
#include "threadpool/group/fork_queues.hh"

TEST_CASE("each of 64 deques has a bit of its own, and later ones are found too") {
    using threadpool::detail::DequeSet;
    std::vector<DequeSet::Member> deques(130);
    DequeSet set;
    for (DequeSet::Member& deque : deques) {
        set.add(deque);
        deque.activate();
    }
    std::vector<std::size_t> found;
    set.find(deques[1].bit(), 0, [&found](const threadpool::detail::WorkDeque& deque) {
        found.push_back(static_cast<const DequeSet::Member&>(deque).number());
        return false;
    });
    CHECK(found == std::vector<std::size_t>{1, 65, 129});
}
