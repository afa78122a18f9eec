// Loops, searches, scans and sorts, against the standard library on one thread.
#include <algorithm>
#include <complex>
#include <memory>
#include <numeric>
#include <random>

#include "calls.hh"
#include "threadpool/parallel.hh"

namespace bench {
namespace {

template <typename T>
using Data = std::shared_ptr<std::vector<T>>;

template <typename T>
Data<T> ones(std::size_t size) {
    return std::make_shared<std::vector<T>>(size, T(1));
}

// What a body does besides its one operation.
struct Cheap {
    static constexpr const char* name = "";
    static void spend() {}
};

struct Dear {
    static constexpr const char* name = ", dear";
    static void spend() { work(300); }
};

template <typename Cost>
Contest for_each(const Site& site, std::size_t size) {
    const Data<double> data = ones<double>(size);
    const auto body = [](double& value) {
        Cost::spend();
        value = value * 0.5 + 1;
    };
    return {[=] { threadpool::parallel_for(site.where, *data, body); },
            [=] { std::for_each(data->begin(), data->end(), body); }};
}

Contest for_chunks(const Site& site, std::size_t size) {
    const Data<float> data = ones<float>(size);
    const auto body = [values = data->data()](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i) values[i] = values[i] * 0.5F + 1;
    };
    return {
        [=] { threadpool::parallel_for_chunks(site.where, std::size_t{0}, data->size(), body); },
        [=] { body(0, data->size()); }};
}

template <typename T, typename Cost>
Contest reduce(const Site& site, std::size_t size) {
    const Data<T> data = ones<T>(size);
    const auto map = [](T value) {
        Cost::spend();
        return value;
    };
    return {[=] { keep(threadpool::parallel_reduce(site.where, *data, T(), map, std::plus<>())); },
            [=] {
                T sum{};
                for (const T value : *data) sum += map(value);
                keep(sum);
            }};
}

Contest reduce_chunks(const Site& site, std::size_t size) {
    const Data<int> data = ones<int>(size);
    const auto sum = [](auto begin, auto end) { return std::accumulate(begin, end, 0); };
    return {
        [=] { keep(threadpool::parallel_reduce_chunks(site.where, *data, 0, sum, std::plus<>())); },
        [=] { keep(sum(data->begin(), data->end())); }};
}

template <typename T, typename Cost>
Contest scan(const Site& site, std::size_t size) {
    const Data<T> in = ones<T>(size);
    const Data<T> out = ones<T>(size);
    const auto add = [](T one, T other) {
        Cost::spend();
        return one + other;
    };
    return {[=] { threadpool::parallel_scan(site.where, *in, out->begin(), T(), add); },
            [=] { std::inclusive_scan(in->begin(), in->end(), out->begin(), add, T()); }};
}

// The match is that many hundredths of the way along.
template <typename Cost, std::size_t place>
Contest find(const Site& site, std::size_t size) {
    const Data<int> data = ones<int>(size);
    (*data)[size * place / 100] = 0;
    const auto is_zero = [](int value) {
        Cost::spend();
        return value == 0;
    };
    return {[=] { keep(threadpool::parallel_find_if(site.where, *data, is_zero)); },
            [=] { keep(std::find_if(data->begin(), data->end(), is_zero)); }};
}

enum class Order : std::uint8_t { random, few_values, nearly_sorted, reversed };

// Each call copies the next of many inputs, or the CPU would learn the branches of a short one.
template <typename T>
class Inputs {
public:
    Inputs(std::size_t size, Order order) : size_(size) {
        std::mt19937 random(1);
        const std::size_t count = std::max<std::size_t>(200'000 / size, 1) * size;
        for (std::size_t i = 0; i < count; ++i) {
            std::size_t key = random();
            if (order == Order::few_values) key %= 4;
            if (order == Order::nearly_sorted) key = key % 100 == 0 ? key % count : i;
            if (order == Order::reversed) key = count - i;
            if constexpr (std::is_same_v<T, std::string>) {
                all_.push_back(std::to_string(key));
            } else {
                all_.push_back(static_cast<T>(key));
            }
        }
    }

    std::vector<T>& next() {
        offset_ = (offset_ + size_) % all_.size();
        current_.assign(all_.data() + offset_, all_.data() + offset_ + size_);
        return current_;
    }

private:
    const std::size_t size_;
    std::size_t offset_ = 0;
    std::vector<T> all_;
    std::vector<T> current_;
};

template <typename T>
void add_sorts(Calls& calls, const std::string& of, Order order) {
    const auto sort = [order](const Site& site, std::size_t size) -> Contest {
        const auto inputs = std::make_shared<Inputs<T>>(size, order);
        return {[=] { threadpool::parallel_sort(site.where, inputs->next()); },
                [=] {
                    std::vector<T>& values = inputs->next();
                    std::sort(values.begin(), values.end());
                }};
    };
    const auto stable_sort = [order](const Site& site, std::size_t size) -> Contest {
        const auto inputs = std::make_shared<Inputs<T>>(size, order);
        return {[=] { threadpool::parallel_stable_sort(site.where, inputs->next()); },
                [=] {
                    std::vector<T>& values = inputs->next();
                    std::stable_sort(values.begin(), values.end());
                }};
    };
    calls.push_back({"parallel_sort of " + of, Call::Kind::loop, sort});
    calls.push_back({"parallel_stable_sort of " + of, Call::Kind::loop, stable_sort});
}

template <typename Cost>
void add_with_cost(Calls& calls) {
    const auto add = [&calls](const std::string& name, auto prepare) {
        calls.push_back({name + Cost::name, Call::Kind::loop, prepare});
    };
    add("parallel_for", for_each<Cost>);
    add("parallel_reduce of ints", reduce<int, Cost>);
    add("parallel_reduce of doubles", reduce<double, Cost>);
    add("parallel_scan of ints", scan<int, Cost>);
    add("parallel_scan of complex numbers", scan<std::complex<double>, Cost>);
    add("parallel_find_if, late", find<Cost, 99>);
    add("parallel_find_if, early", find<Cost, 2>);
}

}  // namespace

void add_loops(Calls& calls) {
    add_with_cost<Cheap>(calls);
    add_with_cost<Dear>(calls);
    calls.push_back({"parallel_for_chunks", Call::Kind::loop, for_chunks});
    calls.push_back({"parallel_reduce_chunks", Call::Kind::loop, reduce_chunks});
    add_sorts<unsigned>(calls, "numbers", Order::random);
    add_sorts<unsigned>(calls, "four values", Order::few_values);
    add_sorts<unsigned>(calls, "nearly sorted numbers", Order::nearly_sorted);
    add_sorts<unsigned>(calls, "reversed numbers", Order::reversed);
    add_sorts<std::string>(calls, "strings", Order::random);
}

}  // namespace bench
