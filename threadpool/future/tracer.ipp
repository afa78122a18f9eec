// Marks what a future depends on, and follows it as it changes.

#include <cstdint>
#include <new>
#include <utility>

#include "../base/utility.hh"
#include "../pool/scheduler.hh"
#include "shared_result.hh"
#include "tracer.hh"

namespace threadpool::detail {
namespace {

std::uint16_t forks() noexcept {
    return static_cast<std::uint16_t>(os::forks.load());
}

}  // namespace

QueuedStep::QueuedStep(Step& found, bool optional) noexcept
    : step(found), pool(*found.pool()), limiter(found.limiter()), is_optional(optional) {
    step.state().retain();
    if (limiter) limiter->retain();
    if (!runner_for(&pool)) pool_reference_ = pool.shared_from_this();
}

QueuedStep::~QueuedStep() {
    if (pool.is_forked_child()) {
        keep_for_ever(std::move(pool_reference_));
    } else if (limiter) {
        limiter->release();
    }
    step.state().release();
}

// The waiter's side.

Tracer::~Tracer() {
    if (!has_started_ || process_.is_forked_child()) return;
    const Lock lock(TracerLocks::of(this));
    while (Mark* const mark = submitted_.pop_oldest()) remove_mark(*mark);
    while (Mark* const mark = others_.pop_oldest()) remove_mark(*mark);
}

void Tracer::start() noexcept {
    if (has_started_) return;
    has_started_ = true;
    const Lock lock(TracerLocks::of(this));
    IntrusiveList<Mark> found;
    mark(root_, false, found);
    trace(found);
}

bool Tracer::next(std::optional<QueuedStep>& found) noexcept {
    found.reset();
    if (!has_started_ || process_.is_forked_child()) return false;
    const Lock lock(TracerLocks::of(this));
    while (unseen_ && !found) {
        const Mark& mark = *unseen_;
        unseen_ = mark.newer;
        if (mark.node->stage() == Traceable::submitted) {
            found.emplace(static_cast<Step&>(*mark.node), mark.is_optional);
        }
    }
    return found.has_value();
}

void Tracer::rewind() noexcept {
    if (!has_started_ || process_.is_forked_child()) return;
    const Lock lock(TracerLocks::of(this));
    unseen_ = submitted_.oldest();
    ignored_ = nullptr;
}

void Tracer::ignore_limits_of(const Scheduler& pool) noexcept {
    const Lock lock(TracerLocks::of(this));
    ignored_ = &pool;
}

// The node's side.

// A tracer that has marked the node since it advanced has seen its stage. The tracers are taken in
// the order of their addresses, since marks may come and go between two locks.
void Tracer::tell(Traceable& node) noexcept {
    for (std::uintptr_t next = next_tracer(node, 0); next != 0; next = next_tracer(node, next)) {
        ParkingLot::Key waiter = 0;
        {
            const Lock lock(TracerLocks::of(as_pointer<Tracer>(next)));
            Mark* const mark = find_mark(node, next);

            // In a forked child, a mark may be that of a thread which is gone.
            if (!mark || mark->forks != forks()) continue;
            Tracer& tracer = *as_pointer<Tracer>(next);
            tracer.update(*mark);
            if (tracer.has_step_to_wake_for()) waiter = ParkingLot::key_of(&tracer.root_);
        }
        if (waiter != 0) ParkingLot::instance().unpark(waiter);
    }
}

// The steps that it passes over count as given.
bool Tracer::has_step_to_wake_for() noexcept {
    for (; unseen_; unseen_ = unseen_->newer) {
        const Step& step = static_cast<Step&>(*unseen_->node);
        if (!step.limiter() || step.pool() != ignored_) return true;
        if (ignored_->needs_help() || ignored_->life().is_finished()) return true;
    }
    return false;
}

void Tracer::visit_waits(Traceable& node, FunctionRef<void(Wait&)> visit) noexcept {
    const Lock lock(RequestLocks::of(&node));
    for (Mark* mark = &node.own_mark_; mark; mark = mark->next.load(std::memory_order_seq_cst)) {
        Tracer* const tracer = mark->tracer.load(std::memory_order_seq_cst);
        if (tracer && mark->forks == forks()) visit(tracer->wait_);
    }
}

// Marks. A node has room for one, so only a second waiter for a shared future allocates. They are
// added and removed under the node's RequestLock too.

std::uintptr_t Tracer::next_tracer(Traceable& node, std::uintptr_t after) noexcept {
    const std::uintptr_t own = as_word(node.own_mark_.tracer.load(std::memory_order_seq_cst));
    std::uintptr_t least = own > after ? own : 0;
    if (!node.own_mark_.next.load(std::memory_order_seq_cst)) return least;
    const Lock lock(RequestLocks::of(&node));
    for (Mark* mark = &node.own_mark_; mark; mark = mark->next.load(std::memory_order_relaxed)) {
        const std::uintptr_t tracer = as_word(mark->tracer.load(std::memory_order_relaxed));
        if (tracer > after && (least == 0 || tracer < least)) least = tracer;
    }
    return least;
}

Tracer::Mark* Tracer::find_mark(Traceable& node, std::uintptr_t tracer) noexcept {
    Mark* mark = &node.own_mark_;
    if (as_word(mark->tracer.load(std::memory_order_seq_cst)) == tracer) return mark;
    if (!mark->next.load(std::memory_order_seq_cst)) return nullptr;
    const Lock lock(RequestLocks::of(&node));
    while (mark && as_word(mark->tracer.load(std::memory_order_relaxed)) != tracer) {
        mark = mark->next.load(std::memory_order_relaxed);
    }
    return mark;
}

// Out of memory it returns null, and the node is left to the waiter that has marked it already.
Tracer::Mark* Tracer::add_mark(Traceable& node) noexcept {
    const Lock lock(RequestLocks::of(&node));
    Mark& own = node.own_mark_;
    Mark* const mark = own.tracer.load(std::memory_order_relaxed) ? new (std::nothrow) Mark : &own;
    if (!mark) return nullptr;
    mark->node = &node;
    mark->forks = forks();
    mark->tracer.store(this, std::memory_order_seq_cst);
    if (mark != &own) {
        mark->next.store(own.next.load(std::memory_order_relaxed), std::memory_order_relaxed);
        own.next.store(mark, std::memory_order_seq_cst);
    }
    return mark;
}

// The node may be gone as soon as it can see that it has no mark.
void Tracer::remove_mark(Mark& mark) noexcept {
    const Lock lock(RequestLocks::of(mark.node));
    Mark* before = &mark.node->own_mark_;
    if (before == &mark) {
        mark.tracer.store(nullptr, std::memory_order_seq_cst);
        return;
    }
    while (before->next.load(std::memory_order_relaxed) != &mark) {
        before = before->next.load(std::memory_order_relaxed);
    }
    before->next.store(mark.next.load(std::memory_order_relaxed), std::memory_order_seq_cst);
    delete &mark;
}

// The walk.

void Tracer::update(Mark& mark) noexcept {
    const Traceable::Stage stage = mark.node->stage();
    if (mark.node->needs_threads(stage)) may_need_threads.store(true);
    if (stage == Traceable::concluded) {
        unmark_with_inputs(mark);
        return;
    }
    if (mark.is_submitted != (stage == Traceable::submitted)) {
        unlist(mark);
        list(mark, stage);
    }
    if (stage != Traceable::unwrapping) return;
    IntrusiveList<Mark> found;
    mark_inputs(mark, stage, found);
    trace(found);
}

// It goes breadth first, with no recursion.
void Tracer::trace(IntrusiveList<Mark>& found) noexcept {
    while (Mark* const mark = found.pop_oldest()) {
        Traceable& node = *mark->node;
        const Traceable::Stage stage = node.stage();
        if (node.needs_threads(stage)) may_need_threads.store(true);
        if (stage == Traceable::concluded) {
            remove_mark(*mark);
            continue;
        }
        list(*mark, stage);
        mark_inputs(*mark, stage, found);
        if (stage == Traceable::claimed && static_cast<Step&>(node).is_flagged.load()) {
            WaitGraph::instance().on_new_edge(wait_);
        }
    }
}

// A shared future's source may be reached through several readers, and is needed while any is.
void Tracer::mark_inputs(Mark& of, Traceable::Stage stage, IntrusiveList<Mark>& found) noexcept {
    Traceable& node = *of.node;
    const bool are_optional = of.is_optional || node.may_do_without_inputs(stage);
    if (!node.shared()) {
        node.visit_inputs(stage, [&](FutureState& input) { mark(input, are_optional, found); });
        return;
    }
    FutureState& source = node.shared()->source();
    Mark* const earlier =
        source.traceable() ? find_mark(*source.traceable(), as_word(this)) : nullptr;
    if (earlier) {
        ++earlier->users;
    } else {
        mark(source, are_optional, found);
    }
}

void Tracer::mark(FutureState& state, bool is_optional, IntrusiveList<Mark>& found) noexcept {
    if (state.sleeps_in_real_time()) may_need_threads.store(true);
    Traceable* const node = state.traceable();
    if (!node || find_mark(*node, as_word(this))) return;
    Mark* const added = add_mark(*node);
    if (!added) return;
    added->users = 1;
    added->is_optional = is_optional;
    found.push(*added);
}

// A node may conclude while its inputs go on, and then the waiter no longer needs those. A node
// loses its mark after its inputs have been visited, since the mark is what keeps them.
void Tracer::unmark_with_inputs(Mark& first) noexcept {
    IntrusiveList<Mark> unneeded;
    const auto release = [this, &unneeded](FutureState& state) {
        Mark* const mark =
            state.traceable() ? find_mark(*state.traceable(), as_word(this)) : nullptr;
        if (!mark || mark->users == 0) return;
        --mark->users;
        if (mark->users != 0) return;
        unlist(*mark);
        unneeded.push(*mark);
    };
    first.users = 0;
    unlist(first);
    unneeded.push(first);
    while (Mark* const mark = unneeded.pop_oldest()) {
        Traceable& node = *mark->node;
        if (node.shared()) {
            release(node.shared()->source());
        } else {
            node.visit_inputs(node.stage(), release);
        }
        remove_mark(*mark);
    }
}

void Tracer::list(Mark& mark, Traceable::Stage stage) noexcept {
    mark.is_submitted = stage == Traceable::submitted;
    (mark.is_submitted ? submitted_ : others_).push(mark);
    if (mark.is_submitted && !unseen_) unseen_ = &mark;
}

void Tracer::unlist(Mark& mark) noexcept {
    if (unseen_ == &mark) unseen_ = mark.newer;
    (mark.is_submitted ? submitted_ : others_).remove(mark);
}

}  // namespace threadpool::detail
