// parallel_scan, parallel_find_if and parallel_stable_sort, and the iterators of C++17.
#include <deque>
#include <random>
#include <valarray>

#include "support/places.hh"
#include "threadpool/parallel.hh"

using threadpool::parallel_find_if;
using threadpool::parallel_scan;
using threadpool::parallel_stable_sort;

namespace {

struct Keyed {
    int key;
    int place;
    bool operator==(const Keyed& other) const { return key == other.key && place == other.place; }
};

bool by_key(const Keyed& one, const Keyed& other) {
    return one.key < other.key;
}

std::vector<Keyed> random_keys(int count, unsigned distinct) {
    std::minstd_rand random(distinct);
    std::vector<Keyed> keys(static_cast<std::size_t>(count));
    int place = 0;
    for (Keyed& each : keys) each = {static_cast<int>(random() % distinct), place++};
    return keys;
}

}  // namespace

TEST_CASE("a scan is std::partial_sum's, in place too, and in order") {
    in_every_place([](const threadpool::Executor& where) {
        for (const int count : {0, 1, 4096, 4097, 30'001}) {
            std::vector<int> numbers = numbers_below(count);
            std::vector<long> sums(numbers.size());
            CHECK(parallel_scan(where, numbers, sums.begin(), 0L, std::plus<>()) == sums.end());
            parallel_scan(where, numbers.begin(), numbers.end(), numbers.begin(), 0, std::plus<>());
            std::vector<int> expected = numbers_below(count);
            std::partial_sum(expected.begin(), expected.end(), expected.begin());
            CHECK(numbers == expected);
            CHECK(std::equal(sums.begin(), sums.end(), expected.begin()));
        }
        std::vector<std::string> words{"a", "b", "c", "d"};
        parallel_scan(where, std::make_move_iterator(words.begin()),
                      std::make_move_iterator(words.end()), words.begin(), std::string(),
                      std::plus<>());
        CHECK(words == std::vector<std::string>{"a", "ab", "abc", "abcd"});
    });
}

TEST_CASE("a scan of doubles repeats exactly, wherever it runs") {
    std::vector<double> terms(50'000);
    for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = 1 / (1 + static_cast<double>(i));
    std::vector<double> first;
    in_every_place([&](const threadpool::Executor& where) {
        std::vector<double> sums(terms.size());
        parallel_scan(where, terms, sums.data(), 0.0, std::plus<>());
        if (first.empty()) first = sums;
        CHECK(sums == first);
    });
}

TEST_CASE("a search gives the first match, however many there are") {
    const std::vector<int> numbers = numbers_below(20'000);
    in_every_place([&numbers](const threadpool::Executor& where) {
        for (const int least : {0, 1, 77, 78, 79, 10'000, 19'999, 20'000}) {
            const auto found =
                parallel_find_if(where, numbers, [least](int each) { return each >= least; });
            CHECK(found - numbers.begin() == least);
        }
        CHECK(parallel_find_if(where, -5, 5, [](int index) { return index * index == 9; }) == -3);
        CHECK(parallel_find_if(where, 5, -5, [](int) { return true; }) == -5);
    });
}

TEST_CASE("a search waits for an earlier match than one it has, and stops early") {
    ThreadPool<> pool("W{}", 2);
    Latch later_is_found;
    const auto matches = [&](int index) {
        if (index == 0) later_is_found.wait();
        if (index == 500) later_is_found.count_down();
        return index == 0 || index == 500;
    };
    CHECK(parallel_find_if(pool, 0, 1000, matches) == 0);
    CHECK(parallel_find_if(pool, 0LL, 1LL << 62, [](long long index) { return index == 5; }) == 5);
}

TEST_CASE("a search throws only what std::find_if would") {
    ThreadPool<> pool("W{}", 2);
    Latch has_thrown;
    const auto throws_later = [&](int index) {
        if (index == 500) has_thrown.count_down(), throw Boom{};
        if (index == 0) has_thrown.wait();
        return index == 0;
    };
    CHECK(parallel_find_if(pool, 0, 1000, throws_later) == 0);
    const auto throws_first = [](int index) { return index == 400 ? throw Boom{} : index > 400; };
    CHECK_THROWS_AS(static_cast<void>(parallel_find_if(pool, 0, 1000, throws_first)), Boom);
}

TEST_CASE("a stable sort is std::stable_sort's") {
    in_every_place([](const threadpool::Executor& where) {
        for (const int count : {0, 2, 1024, 2049, 9001}) {
            std::vector<Keyed> keys = random_keys(count, count % 2 == 0 ? 3 : 1000);
            std::vector<Keyed> expected = keys;
            std::stable_sort(expected.begin(), expected.end(), by_key);
            std::deque<std::unique_ptr<Keyed>> owners;
            for (const Keyed& each : keys) owners.push_back(std::make_unique<Keyed>(each));

            parallel_stable_sort(where, keys, by_key);
            CHECK(keys == expected);
            parallel_stable_sort(
                where, owners.begin(), owners.end(),
                [](const auto& one, const auto& other) { return by_key(*one, *other); });
            CHECK(std::equal(owners.begin(), owners.end(), expected.begin(),
                             [](const auto& owner, const Keyed& each) { return *owner == each; }));
        }
    });
}

TEST_CASE("a stable sort that is stopped at any point keeps every value") {
    ThreadPool<> pool("W{}", 3);
    std::vector<std::string> words;
    for (const Keyed& each : random_keys(5000, 5000)) words.push_back(std::to_string(each.key));
    std::vector<std::string> sorted = words;
    std::sort(sorted.begin(), sorted.end());
    int cancelled = 0;
    for (int stop_at = 1; stop_at < 80'000; stop_at += 4000) {
        const threadpool::StopSource source;
        std::atomic<int> comparisons{0};
        std::vector<std::string> copy = words;
        try {
            parallel_stable_sort(pool.until(source.token()), copy,
                                 [&](const auto& one, const auto& other) {
                                     if (++comparisons == stop_at) source.request_stop();
                                     return one < other;
                                 });
        } catch (const threadpool::Cancelled&) {
            ++cancelled;
            std::sort(copy.begin(), copy.end());
        }
        CHECK(copy == sorted);
    }
    CHECK(cancelled != 0);
}

TEST_CASE("a scan and a search follow their executor's token") {
    ThreadPool<> pool("W{}", 2);
    const threadpool::StopSource source;
    source.request_stop();
    const threadpool::Executor stopped = pool.until(source.token());
    std::array<int, 3> numbers{1, 2, 3};
    CHECK_THROWS_AS(parallel_scan(stopped, numbers, numbers.begin(), 0, std::plus<>()),
                    threadpool::Cancelled);
    CHECK_THROWS_AS(static_cast<void>(parallel_find_if(stopped, 0, 9, [](int) { return true; })),
                    threadpool::Cancelled);
}

TEST_CASE("no write to a vector<bool> is lost, since neighbours are never written at once") {
    ThreadPool<> pool("W{}", 4);
    std::vector<bool> bits(1000);
    std::vector<Overlap> words(bits.size() / 64 + 1);
    const auto set = [&](std::vector<bool>::iterator begin, std::vector<bool>::iterator end) {
        const auto first = static_cast<std::size_t>(begin - bits.begin()) / 64;
        const auto last = static_cast<std::size_t>(end - 1 - bits.begin()) / 64;
        for (std::size_t word = first; word <= last; ++word) words[word].visit();
        std::fill(begin, end, true);
    };
    for (const std::size_t grain : {0U, 1U, 63U, 100U})
        threadpool::parallel_for_chunks(pool, bits, set, grain);
    for (const Overlap& word : words) CHECK(word.most() == 1);

    threadpool::parallel_for(pool, bits.rbegin(), bits.rend(), [](auto& bit) { bit = !bit; });
    CHECK(bits == std::vector(1000, false));
    const std::vector<bool> ones(20'001, true);
    std::vector<bool> parity(ones.size());
    parallel_scan(pool, ones, parity.begin(), false, std::not_equal_to<>());
    parallel_stable_sort(pool, parity);
    CHECK(parallel_find_if(pool, parity, [](bool bit) { return bit; }) - parity.begin() == 10'000);
}

TEST_CASE("the loops take each kind of range, and tell its overloads from those for bounds") {
    ThreadPool<> pool("W{}", 2);
    const auto twice = [](int& number) { number *= 2; };
    const auto itself = [](int number) { return number; };
    int array[3] = {3, 1, 2};
    threadpool::parallel_for(pool, array, twice);
    threadpool::parallel_for(pool, array, twice, 1);
    threadpool::parallel_for(pool, array, array + 3, twice);
    CHECK(threadpool::parallel_for(pool, array, twice, {1, {}}));
    threadpool::parallel_sort(pool, array, std::greater<>());
    CHECK(array[0] == 48);
    threadpool::parallel_sort(pool, array, array + 3);
    CHECK(array[0] == 16);
    CHECK(threadpool::parallel_reduce(pool, array, 0, itself, std::plus<>(), 2) == 96);
    CHECK(threadpool::parallel_reduce(pool, std::valarray<int>(2, 5), 0, itself, std::plus<>()) ==
          10);
    CHECK(threadpool::parallel_reduce(pool, std::vector<Keyed>{{1, 0}, {2, 0}}, 0, &Keyed::key,
                                      std::plus<>()) == 3);

    std::vector<int> numbers{1, 2};
    threadpool::parallel_for(pool, numbers.begin(), numbers.cend(), twice);
    threadpool::parallel_for(pool, std::make_move_iterator(numbers.begin()),
                             std::make_move_iterator(numbers.end()),
                             [](auto& number) { ++number; });
    CHECK(numbers == std::vector{3, 5});
}

TEST_CASE("no total loses digits on its way through a reduction or a scan") {
    ThreadPool<> pool("W{}", 2);
    const std::vector<int> values(100'000, 1 << 30);
    const auto itself = [](int value) { return value; };
    const auto add = [](long long one, long long other) { return one + other; };
    const long long sum = 100'000LL << 30;
    CHECK(threadpool::parallel_reduce(pool, values, 0LL, itself, add) == sum);
    CHECK(threadpool::parallel_reduce(pool, values, 0LL, itself, std::plus<>()) == sum);
    std::vector<long long> totals(values.size());
    threadpool::parallel_scan(pool, values, totals.begin(), 0LL, add);
    CHECK(totals.back() == sum);

    const auto as_byte = [](int value) { return static_cast<unsigned char>(value); };
    const unsigned char none = 0;
    CHECK(threadpool::parallel_reduce(pool, 0, 256, none, as_byte, std::bit_or<>()) == 255);
}

TEST_CASE("a starting value is counted once, if the values could be totals themselves") {
    ThreadPool<> pool("W{}", 2);
    const std::vector<int> ones(100'000, 1);
    const auto itself = [](int value) { return value; };
    CHECK(threadpool::parallel_reduce(pool, ones, 100, itself, std::plus<>()) == 100'100);
    CHECK(threadpool::parallel_reduce(pool, ones, 0.5, itself, std::plus<>()) == 100'000.5);
    const auto digit = [](int i) { return std::to_string(i); };
    CHECK(threadpool::parallel_reduce(pool, 0, 4, std::string(">"), digit, std::plus<>()) ==
          ">0123");
    std::vector<long> totals(ones.size());
    threadpool::parallel_scan(pool, ones, totals.begin(), 100L, std::plus<>());
    CHECK((totals.front() == 101 && totals.back() == 100'100));

    struct AddSquare {
        long long operator()(long long total, int value) const {
            return total + 1LL * value * value;
        }
        long long operator()(long long one, long long other) const { return one + other; }
    };
    CHECK(threadpool::parallel_reduce(pool, 0, 4, 0LL, itself, AddSquare()) == 14);
}

TEST_CASE("a scan of floats is whole when its caller does it all") {
    ThreadPool<> pool("W{}", 2);
    const Gate no_helpers(pool, 2);
    const std::vector<double> ones(100'000, 1.0);
    std::vector<double> expected(ones.size());
    std::iota(expected.begin(), expected.end(), 1.0);

    std::vector<double> sums(ones.size());
    parallel_scan(pool, ones.begin(), ones.end(), sums.begin(), 0.0, std::plus<>());
    CHECK(sums == expected);
}
