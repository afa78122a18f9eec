// When a workload owes its siblings, with the times given by the test.
#include "support/support.hh"
#include "threadpool/pool/limiter.hh"
#include "threadpool/workload.hh"
#include "threadpool/workload/fair_queue.hh"

using threadpool::Priority;
using threadpool::Workload;

TEST_CASE("a debt lapses once the sibling has had as much time, though nobody waited for that") {
    using threadpool::detail::Share;
    const threadpool::detail::PoolClock clock;
    threadpool::detail::FairQueue queue(threadpool::detail::timing::limit_slice);
    Share debtor(1);
    Share sibling(1);
    queue.join(debtor, Priority{});
    queue.join(sibling, Priority{});

    sibling.set_waiting(true, clock);
    debtor.charge(10ms, 10ms);
    CHECK(debtor.must_give_way());

    sibling.set_waiting(false, clock);
    sibling.charge(10ms, 0ms);
    sibling.set_waiting(true, clock);
    CHECK(!debtor.must_give_way());

    sibling.set_waiting(false, clock);
    queue.leave(debtor);
    queue.leave(sibling);
}

TEST_CASE("a workload keeps to its share only while a sibling waits") {
    ThreadPool<> pool("W", 1);
    const Workload one(pool);
    const Workload other(pool);
    threadpool::detail::Limiter& limiter = *scheduler_of(one).limiter();
    CHECK(!limiter.counts_waits());
    pool.pause();
    other.enqueue(nothing);
    CHECK(limiter.counts_waits());
    pool.resume();
    pool.wait();
}
