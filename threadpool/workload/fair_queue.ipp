// Charges workloads, and keeps them in order. fair_queue.hh has the rules.

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cstring>

#include "../sync/timing.hh"
#include "fair_queue.hh"

namespace threadpool::detail {
namespace {

// Further out, virtual times could overflow. No machine could tell such weights apart.
double weight_within_range(double weight) noexcept {
    return std::clamp(weight, 1e-9, 1e18);
}

// Of two calls at once, the lesser may win. The next puts that right.
void raise_to(Relaxed<double>& level, double time) noexcept {
    if (time > level.get()) level.set(time);
}

}  // namespace

Share::Share(double weight) noexcept : weight_(weight_within_range(weight)) {}

// While nobody waits and nobody owes, it writes nothing. So below capacity, tenants do not meet.
void Share::charge(std::chrono::nanoseconds used, std::chrono::nanoseconds wanted) noexcept {
    const double to_ceiling = std::max(band_->ceiling.get() - time(), 0.0) * weight();
    const double free_time = static_cast<double>((used - wanted).count());
    const auto caught_up = static_cast<std::int64_t>(std::min(free_time, to_ceiling));
    if (wanted.count() + caught_up == 0) return;
    const bool is_first =
        owed_.fetch_add(wanted.count() + caught_up, std::memory_order_relaxed) == 0;

    const double now = time();
    if (now - band_->ceiling.get() > virtual_length(band_->slice)) band_->ceiling.set(now);
    if (!has_waiting_sibling()) {
        if (now - band_->floor.get() > virtual_length(band_->slice)) band_->floor.set(now);
    } else if (is_first) {
        // New workloads start at the floor. Unless they raised it, a stream of them would hold the
        // older ones back for ever.
        const double siblings = static_cast<double>(band_->waiting.load() + 1);
        const double part =
            static_cast<double>(wanted.count()) / std::max(weight(), 1.0) / siblings;
        raise_to(band_->floor, band_->floor.get() + part);
    }
}

bool Share::must_give_way() const noexcept {
    const auto allowance = timing::share_allowance * (band_->slice / timing::limit_slice);
    return time() - band_->floor.get() > virtual_length(allowance) && has_waiting_sibling();
}

bool Share::has_one_priority(Priority of_task) noexcept {
    if (of_task.value != band_->priority) band_->has_had_other_priority.set_if_changed(true);
    return !band_->has_had_other_priority.get();
}

void Share::set_waiting(bool waits, const PoolClock& clock) noexcept {
    if (waits == is_waiting()) return;
    const Clock::time_point now = clock.now();
    if (waits) {
        const std::size_t others = band_->waiting.fetch_add(1, std::memory_order_relaxed);
        if (others == 0) band_->any_waits.start(now);
        if (others == 1) band_->several_wait.start(now);
    } else {
        const std::size_t others = band_->waiting.fetch_sub(1, std::memory_order_relaxed) - 1;
        if (others == 0) band_->any_waits.stop(now);
        if (others == 1) band_->several_wait.stop(now);
    }
    alone_.set(waits ? alone_.get() - anyone_alone(now) : alone_.get() + anyone_alone(now));
    is_waiting_.set(waits);
}

bool Share::show(Urgency first) noexcept {
    first_key_.set_if_changed(first.key);
    if (first_priority_.get() == first.priority) return false;
    first_priority_.set(first.priority);
    return true;
}

void Share::drop_credit() noexcept {
    assert(!is_queued_);
    const double floor = band_->floor.get();
    if (time() < floor) set_time(floor);
}

// It keeps its debt, as a length of real time.
void Share::set_weight(double weight) noexcept {
    assert(!is_queued_);
    const double floor = band_->floor.get();
    const double debt = std::max(time() - floor, 0.0) * weight_.get();
    weight_.set(weight_within_range(weight));
    set_time(floor + debt / weight_.get());
    raise_to(band_->ceiling, time());
}

void FairQueue::join(Share& share, Priority made_at) {
    Band* band = bands_.newest();
    while (band && band->priority != made_at.value) band = band->older;
    if (!band) {
        band = new Band(made_at.value, slice_);
        bands_.push(*band);
    }
    ++band->members;
    share.band_ = band;
}

void FairQueue::leave(Share& share) noexcept {
    assert(!share.is_queued_ && !share.is_waiting());
    Band& band = *share.band_;
    --band.members;
    if (band.members != 0) return;
    bands_.remove(band);
    delete &band;
}

void FairQueue::add(Share& share) noexcept {
    Band& band = *share.band_;
    share.drop_credit();
    share.is_queued_ = true;
    insert(share, place_for(share));
    const Rank urgency{share.first_key_.get(), arrivals_++};
    band.by_urgency.add(static_cast<ByUrgency&>(share), urgency);
    band.queued.set(band.queued.get() + 1);
    size_.set(size_.get() + 1);
    if (band.queued.get() == 1) {
        queued_bands_.add(band, urgency);
    } else {
        rank(band);
    }
}

void FairQueue::remove(Share& share) noexcept {
    assert(share.is_queued_);
    Band& band = *share.band_;
    share.is_queued_ = false;
    band.by_time.remove(static_cast<ByTime&>(share));
    band.by_urgency.remove(static_cast<ByUrgency&>(share));
    band.queued.set(band.queued.get() - 1);
    size_.set(size_.get() - 1);
    if (band.queued.get() == 0) {
        queued_bands_.remove(band);
    } else {
        rank(band);
    }
}

void FairQueue::reorder(Share& share) noexcept {
    ByUrgency& node = share;
    const std::int64_t key = share.first_key_.get();
    if (key == node.rank().key) return;
    share.band_->by_urgency.remove(node);
    share.band_->by_urgency.add(node, {key, arrivals_++});
    rank(*share.band_);
}

Urgency FairQueue::urgency() const noexcept {
    const auto& band = static_cast<const Band&>(*queued_bands_.top());
    return {band.rank().key, most_urgent(band).first_priority_.get(), false};
}

// A sibling may have asked with a proxy before the band had an urgent task. A stream of those would
// keep it back for ever.
Urgency FairQueue::urgency_among_proxies(const Ageing& ageing) noexcept {
    auto& band = static_cast<Band&>(*queued_bands_.top());
    const Urgency own = urgency();
    if (own.priority >= band.priority) return own;
    const bool has_proxy = band.waiting.load(std::memory_order_relaxed) > band.queued.get();
    if (!has_proxy || !least_served(band).must_give_way()) return own;
    const Urgency of_proxy = ageing.urgency({band.priority});
    return is_outranked_by_band(band, of_proxy.key) ? own : of_proxy;
}

// A task's own priority wins no time from a sibling. But the band has been chosen for its most
// urgent task, and a sibling's task that others outrank could not have had this time anyway. So
// that sibling goes behind the urgent one.
Share& FairQueue::next(IsOutranked is_outranked) noexcept {
    auto& band = static_cast<Band&>(*queued_bands_.top());
    refresh(band);
    const Share& urgent = most_urgent(band);
    for (;;) {
        Share& share = least_served(band);
        if (&share == &urgent) return share;
        if (share.first_priority_.get() <= urgent.first_priority_.get()) return share;
        const std::int64_t key = share.first_key_.get();
        if (!is_outranked(key) && !is_outranked_by_band(band, key)) return share;
        move(share, urgent.place_);
        share.set_time(std::max(share.time(), urgent.time()));
    }
}

// A sibling that waits behind a proxy may have had less than any here, and the floor must not pass
// it. Bands whose tasks are equally urgent alternate.
void FairQueue::on_served(Share& share) noexcept {
    Band& band = *share.band_;
    if (band.waiting.load(std::memory_order_relaxed) <= band.queued.get()) {
        const Share& least = least_served(band);
        raise_to(band.floor, std::min(least.time(), least.place_));
    }
    reorder(share);
    const std::int64_t key = band.rank().key;
    queued_bands_.remove(band);
    queued_bands_.add(band, {key, arrivals_++});
}

Share& FairQueue::begin_slice(IsOutranked is_outranked) noexcept {
    Share& share = next(is_outranked);
    on_served(share);
    share.slices_.fetch_add(1, std::memory_order_relaxed);
    move(share, place_for(share));
    return share;
}

Share& FairQueue::most_urgent(const Band& band) noexcept {
    return static_cast<Share&>(static_cast<ByUrgency&>(*band.by_urgency.top()));
}

Share& FairQueue::least_served(const Band& band) noexcept {
    return static_cast<Share&>(static_cast<ByTime&>(*band.by_time.top()));
}

double FairQueue::place_for(const Share& share) const noexcept {
    const std::uint32_t slices = share.slices_.load(std::memory_order_relaxed);
    return std::max(share.time() + share.virtual_length(slice_ * slices), 0.0);
}

// Doubles that are not negative have the order of their bits.
void FairQueue::insert(Share& share, double place) noexcept {
    share.place_ = place;
    Rank rank{0, arrivals_++};
    std::memcpy(&rank.key, &place, sizeof rank.key);
    share.band_->by_time.add(static_cast<ByTime&>(share), rank);
}

void FairQueue::move(Share& share, double place) noexcept {
    share.band_->by_time.remove(static_cast<ByTime&>(share));
    insert(share, place);
}

// Tasks are charged under no lock, so the share that seems to have had least may have had more.
void FairQueue::refresh(Band& band) noexcept {
    for (std::size_t left = band.queued.get(); left != 0; --left) {
        Share& share = least_served(band);
        const double place = place_for(share);
        if (place - share.place_ <= share.virtual_length(slice_)) return;
        move(share, place);
    }
}

bool FairQueue::is_outranked_by_band(Band& band, std::int64_t key) noexcept {
    const Rank own = band.rank();
    queued_bands_.remove(band);
    const Heap::Node* const other = queued_bands_.top();
    const bool is_outranked = other && other->rank().key < key;
    queued_bands_.add(band, own);
    return is_outranked;
}

// Puts a band that has queued members where its most urgent one belongs.
void FairQueue::rank(Band& band) noexcept {
    const std::int64_t key = band.by_urgency.top()->rank().key;
    if (key == band.rank().key) return;
    queued_bands_.remove(band);
    queued_bands_.add(band, {key, arrivals_++});
}

}  // namespace threadpool::detail
