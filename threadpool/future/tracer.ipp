// Marks what a future depends on, and follows it as it changes.

#include <cstdint>
#include <utility>

#include "../base/utility.hh"
#include "../pool/scheduler.hh"
#include "../waiting/wait.hh"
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

Mutex& Tracer::mutex_of(std::uintptr_t tracer) noexcept {
    auto& stripes = per_process<Locks>().stripes;
    return stripes[place_of(tracer, stripes.size())];
}

Mutex& Tracer::mutex() const noexcept {
    return mutex_of(as_word(this));
}

bool Tracer::has_marked(const Traceable& node) const noexcept {
    return node.tracer() == this;
}

Tracer::~Tracer() {
    if (!has_started_ || process_.is_forked_child()) return;
    const Lock lock(mutex());
    for (IntrusiveList<Traceable>* nodes : {&submitted_, &subscribers_, &others_}) {
        while (Traceable* const node = nodes->pop_oldest()) {
            node->tracer_.store(nullptr, std::memory_order_seq_cst);
        }
    }
}

void Tracer::start() noexcept {
    if (std::exchange(has_started_, true)) return;
    News unneeded;
    const Lock lock(mutex());
    trace(root_, false, unneeded);
}

bool Tracer::next(std::optional<QueuedStep>& found) noexcept {
    found.reset();
    if (!has_started_ || process_.is_forked_child()) return false;
    const Lock lock(mutex());
    while (unseen_ && !found) {
        Traceable& node = *std::exchange(unseen_, unseen_->newer);
        if (node.stage() == Traceable::submitted) {
            found.emplace(static_cast<Step&>(node), node.is_optional_);
        }
    }
    return found.has_value();
}

void Tracer::rewind() noexcept {
    if (!has_started_) return;
    const Lock lock(mutex());
    unseen_ = submitted_.oldest();
}

void Tracer::visit_shared(FunctionRef<void(SharedResult&, bool)> visit) const {
    if (!has_started_ || process_.is_forked_child()) return;
    const Lock lock(mutex());
    for (const Traceable* node = subscribers_.oldest(); node; node = node->newer) {
        visit(*node->shared(), node->is_optional_);
    }
}

// A tracer that has marked the node since it advanced has seen its stage. In a forked child, a mark
// may be that of a thread which is gone.
THREADPOOL_DETAIL_NOINLINE void Tracer::tell(Traceable& node) noexcept {
    const std::uintptr_t mark = as_word(node.tracer());
    if (mark == 0) return;
    News news;
    ParkingLot::Key waiter = 0;
    {
        const Lock lock(mutex_of(mark));
        if (as_word(node.tracer()) != mark || node.forks_ != forks()) return;
        Tracer& tracer = *as_pointer<Tracer>(mark);
        tracer.on_advance(node, news);
        if (!tracer.is_shared_) waiter = ParkingLot::key_of(&tracer.root_);
    }
    if (news.has_submitted) {
        waiter != 0 ? ParkingLot::instance().unpark(waiter)
                    : ParkingLot::instance().broadcast(topic::shared);
    }
    if (news.has_running) WaitGraph::instance().on_new_edge();
}

// Marks a state and all that it depends on, breadth first and with no recursion.
void Tracer::trace(FutureState& first, bool is_optional, News& news) noexcept {
    IntrusiveList<Traceable> found;
    const auto mark = [this, &found, &is_optional](FutureState& state) {
        Traceable* const node = state.traceable();
        Tracer* none = nullptr;
        if (!node || !node->tracer_.compare_exchange_strong(none, this, std::memory_order_seq_cst,
                                                            std::memory_order_relaxed)) {
            return;
        }
        node->is_optional_ = is_optional;
        node->forks_ = forks();
        found.push(*node);
    };
    mark(first);
    while (Traceable* const node = found.pop_oldest()) {
        const Traceable::Stage stage = node->stage();
        if (stage == Traceable::concluded) {
            node->tracer_.store(nullptr, std::memory_order_seq_cst);
            continue;
        }
        list(*node, stage, news);
        is_optional = node->is_optional_ || node->needs_ == Traceable::Needs::any;
        node->visit_inputs(stage, mark);
    }
}

void Tracer::on_advance(Traceable& node, News& news) noexcept {
    const Traceable::Stage stage = node.stage();
    if (stage == Traceable::concluded) {
        unmark_with_inputs(node);
        return;
    }
    if (node.is_listed_as_submitted_ != (stage == Traceable::submitted)) {
        unlist(node);
        list(node, stage, news);
    }
    news.has_running = false;  // The task has yet to start, and will see its mark.
    if (stage != Traceable::unwrapping) return;
    node.visit_inputs(stage, [&](FutureState& inner) { trace(inner, node.is_optional_, news); });
}

void Tracer::list(Traceable& node, Traceable::Stage stage, News& news) noexcept {
    node.is_listed_as_submitted_ = stage == Traceable::submitted;
    list_of(node).push(node);
    if (node.is_listed_as_submitted_ && !unseen_) unseen_ = &node;
    news.has_submitted = news.has_submitted || &list_of(node) != &others_;
    news.has_running = news.has_running || stage == Traceable::claimed;
}

void Tracer::unlist(Traceable& node) noexcept {
    if (unseen_ == &node) unseen_ = node.newer;
    list_of(node).remove(node);
}

IntrusiveList<Traceable>& Tracer::list_of(const Traceable& node) noexcept {
    if (node.is_listed_as_submitted_) return submitted_;
    return node.needs_ == Traceable::Needs::shared ? subscribers_ : others_;
}

// A node may conclude while its inputs go on, and then the waiter no longer needs those. A
// node loses its mark after its inputs have been visited, since the mark is what keeps them.
void Tracer::unmark_with_inputs(Traceable& first) noexcept {
    IntrusiveList<Traceable> found;
    const auto find = [this, &found](FutureState& state) {
        Traceable* const node = state.traceable();
        if (!node || !has_marked(*node)) return;
        unlist(*node);
        found.push(*node);
    };
    unlist(first);
    found.push(first);
    while (Traceable* const node = found.pop_oldest()) {
        node->visit_inputs(node->stage(), find);
        node->tracer_.store(nullptr, std::memory_order_seq_cst);
    }
}

}  // namespace threadpool::detail
