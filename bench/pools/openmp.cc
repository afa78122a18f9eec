// OpenMP, with libstdc++'s parallel mode for the algorithms. It has no graph that can be kept.
#include <omp.h>

#include <parallel/algorithm>

#include "../data.hh"

namespace {

struct Pool {
    explicit Pool(std::size_t workers) { omp_set_num_threads(static_cast<int>(workers)); }

    // Inside a parallel region, it gives each thread its static share.
    template <typename Body>
    static void for_own_share(std::size_t count, Body body) {
        const auto thread = static_cast<std::size_t>(omp_get_thread_num());
        const auto threads = static_cast<std::size_t>(omp_get_num_threads());
        body(count * thread / threads, count * (thread + 1) / threads);
    }

    static bench::Counts histogram(const std::vector<std::uint8_t>& bytes) {
        bench::Counts total{};
        std::uint64_t* counts = total.data();
#pragma omp parallel reduction(+ : counts[:256])
        for_own_share(bytes.size(), [&bytes, counts](std::size_t begin, std::size_t end) {
            bench::count_bytes(bytes.data() + begin, bytes.data() + end, counts);
        });
        return total;
    }
    template <typename Body>
    static void for_chunks(std::size_t count, Body body) {
#pragma omp parallel
        for_own_share(count, body);
    }
    template <typename Source, typename Change, typename Sink>
    static void pipeline(std::size_t in_flight, Source source, Change change, Sink sink) {
        std::vector<std::uint64_t> items(in_flight);
#pragma omp parallel
#pragma omp single
        for (std::size_t count = 0;; ++count) {
            std::uint64_t* const item = &items[count % in_flight];
#pragma omp taskwait depend(inout : *item)
            const auto read = source();
            if (!read) break;
            *item = *read;
#pragma omp task depend(inout : *item)
            *item = change(*item);
#pragma omp task depend(inout : *item, sink)
            sink(*item);
        }
    }
    static void scan(const std::vector<std::uint64_t>& numbers, std::vector<std::uint64_t>& sums) {
        std::uint64_t sum = 0;
#pragma omp parallel for reduction(inscan, + : sum)
        for (std::size_t i = 0; i < numbers.size(); ++i) {
            sum += numbers[i];
#pragma omp scan inclusive(sum)
            sums[i] = sum;
        }
    }
    static void stable_sort(std::vector<std::uint32_t>& numbers) {
        __gnu_parallel::stable_sort(numbers.begin(), numbers.end());
    }
    template <typename Predicate>
    static auto find_if(const std::vector<std::uint32_t>& numbers, Predicate predicate) {
        return __gnu_parallel::find_if(numbers.begin(), numbers.end(), predicate);
    }
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run_one_of<Pool>(argc, argv, bench::data_workloads<Pool>());
}
