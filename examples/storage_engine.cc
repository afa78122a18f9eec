// A small storage engine under its own load, for POSIX systems.
//
//     storage_engine LOG [SECONDS]
//
// Writes go to a log, which syncs many at once. A key is committed to its shard when it has been
// quiet for a moment. Queries read every shard, and return what they have at a deadline.
// Compactions use the CPU that is left.
//
// It prints each write that it acknowledges. After SECONDS, or at SIGINT or SIGTERM, it stops
// cleanly and prints the queries' latencies.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <system_error>
#include <vector>

#include "threadpool.hh"
#include "threadpool/future.hh"
#include "threadpool/limit.hh"
#include "threadpool/timers.hh"

namespace {

using Clock = std::chrono::steady_clock;
using threadpool::Future;

constexpr std::size_t shard_count = 4;
constexpr int key_count = 500;
constexpr auto quiet_time = 20ms;
constexpr auto query_deadline = 20ms;

struct Row {
    int key;
    long value;
};

// Makes rows durable, on a thread of its own.
class Log : public Thread<Log> {
public:
    explicit Log(const char* path) : file_(std::fopen(path, "a"), std::fclose) {
        if (!file_) throw std::system_error(errno, std::generic_category(), path);
        entries_.set_max_queued(1024);
        run();
    }
    Log(const Log&) = delete;
    Log& operator=(const Log&) = delete;
    ~Log() {
        entries_.close();
        join();
    }

    // The future is ready when the row is on the disk. While the disk is behind, this waits.
    Future<void> append(Row row) {
        Entry entry{row, {}};
        Future<void> durable = entry.promise.future();
        entries_.enqueue(std::move(entry));
        return durable;
    }

    const std::string& name() const noexcept { return name_; }

    // Whatever has come during one sync shares the next.
    void operator()() {
        std::vector<Entry> batch;
        while (entries_.wait_dequeue_bulk(std::back_inserter(batch), 256) != 0) {
            const std::exception_ptr error = write(batch);
            for (Entry& entry : batch) {
                error ? entry.promise.set_exception(error) : entry.promise.set_value();
            }
            batch.clear();
        }
    }

private:
    struct Entry {
        Row row;
        threadpool::Promise<void> promise;
    };

    std::exception_ptr write(const std::vector<Entry>& batch) {
        for (const Entry& entry : batch) {
            std::fprintf(file_.get(), "%d %ld\n", entry.row.key, entry.row.value);
        }
        std::fflush(file_.get());
        if (std::ferror(file_.get()) == 0 && fsync(fileno(file_.get())) == 0) return nullptr;
        return std::make_exception_ptr(std::system_error(errno, std::generic_category(), "log"));
    }

    const std::string name_ = "log";
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
    BlockingConcurrentQueue<Entry> entries_;
};

// A segment never changes, so neither a query nor a compaction needs a lock to read it.
using Segment = std::shared_ptr<const std::vector<Row>>;
using Segments = std::vector<Segment>;

std::size_t count_rows(const Segments& segments, long least) {
    std::size_t count = 0;
    for (const Segment& segment : segments) {
        for (const Row& row : *segment) count += row.value >= least ? 1 : 0;
    }
    return count;
}

Segment merge(const Segments& segments) {
    std::vector<Row> rows;
    for (const Segment& segment : segments) {
        rows.insert(rows.end(), segment->begin(), segment->end());
    }
    std::sort(rows.begin(), rows.end(), [](Row one, Row other) { return one.key < other.key; });
    return std::make_shared<const std::vector<Row>>(std::move(rows));
}

threadpool::Options background_options() {
    threadpool::Options options;
    options.background = true;
    return options;
}

class Engine {
public:
    struct Answer {
        std::size_t rows = 0;
        std::size_t shards = 0;  // This many have answered in time.
    };

    explicit Engine(const char* log_path) : log_(log_path) {
        timers_.every(owner_, 50ms, [this] { start_compactions(); });
    }

    // Returns when the row is durable.
    void write(Row row) {
        log_.append(row).get();
        owner_.enqueue([this, row] { add(row); });
    }

    Answer count_at_least(long least) {
        const Clock::time_point deadline = Clock::now() + query_deadline;
        std::vector<Future<std::size_t>> parts;
        for (Shard& shard : shards_) {
            Future<std::size_t> part =
                spawn(owner_, [&shard] {
                    return shard.segments;
                }).then(pool_, [least](const Segments& all) { return count_rows(all, least); });
            parts.push_back(timers_.timeout(std::move(part), deadline - Clock::now()));
        }
        Answer answer;
        for (Future<std::size_t>& part : parts) {
            try {
                answer.rows += part.get();
                ++answer.shards;
            } catch (const threadpool::TimedOut&) {
                // The answer goes without that shard.
            }
        }
        return answer;
    }

    // Commits every write, and returns how many rows there are. Call it after the last write.
    std::size_t stop() {
        compactions_.finish();
        const auto commit_all = [this] {
            while (!uncommitted_.empty()) commit(uncommitted_.begin()->first);
            std::size_t rows = 0;
            for (const Shard& shard : shards_) rows += count_rows(shard.segments, 0);
            return rows;
        };
        return spawn(owner_, commit_all).get();
    }

    std::uint64_t compactions() const { return compactions_.stats().completed; }

private:
    struct Shard {
        Segments segments;
        bool is_compacting = false;
    };
    struct Uncommitted {
        std::vector<Row> rows;
        threadpool::Timer timer;
    };

    // Each write to a key puts its commit off.
    void add(Row row) {
        Uncommitted& pending = uncommitted_[row.key];
        pending.rows.push_back(row);
        if (pending.timer.reset(quiet_time)) return;
        pending.timer = timers_.after(owner_, quiet_time, [this, row] { commit(row.key); });
    }

    void commit(int key) {
        auto pending = uncommitted_.extract(key);
        if (!pending) return;
        pending.mapped().timer.cancel();
        Shard& shard = shards_[static_cast<std::size_t>(key) % shard_count];
        shard.segments.push_back(
            std::make_shared<const std::vector<Row>>(std::move(pending.mapped().rows)));
    }

    void start_compactions() {
        for (Shard& shard : shards_) {
            if (shard.is_compacting || shard.segments.size() < 2) continue;
            shard.is_compacting = true;
            const auto merged = static_cast<std::ptrdiff_t>(shard.segments.size());
            const auto install = [&shard, merged](Segment segment) {
                shard.segments.erase(shard.segments.begin() + 1, shard.segments.begin() + merged);
                shard.segments.front() = std::move(segment);
                shard.is_compacting = false;
            };
            static_cast<void>(
                threadpool::spawn(compactions_, merge, shard.segments).then(owner_, install));
        }
    }

    Log log_;

    // Only the tasks of `owner_` use these two.
    std::array<Shard, shard_count> shards_;
    std::map<int, Uncommitted> uncommitted_;

    // These come last, so that their tasks have ended before the rest is destroyed.
    ThreadPool<> pool_{"query{}", threadpool::Options{}};
    threadpool::Executor owner_ = threadpool::strand(pool_);
    ThreadPool<> compactions_{"compact{}", background_options()};
    threadpool::Timers timers_;
};

// The load.

std::size_t keep_writing(Engine& engine, const threadpool::StopToken& stop, long writer) {
    std::minstd_rand random(static_cast<unsigned>(writer));
    std::size_t count = 0;
    for (; !stop.stop_requested(); ++count) {
        const Row row{static_cast<int>(random() % key_count),
                      writer * 1'000'000'000 + static_cast<long>(count)};
        engine.write(row);
        std::printf("acknowledged %d %ld\n", row.key, row.value);
    }
    return count;
}

void keep_querying(Engine& engine, const threadpool::StopToken& stop) {
    std::vector<std::chrono::duration<double, std::milli>> latencies;
    std::size_t partial = 0;
    do {
        const Clock::time_point start = Clock::now();
        if (engine.count_at_least(0).shards < shard_count) ++partial;
        latencies.emplace_back(Clock::now() - start);
        std::this_thread::sleep_until(start + 2ms);
    } while (!stop.stop_requested());

    std::sort(latencies.begin(), latencies.end());
    const std::size_t count = latencies.size();
    std::printf("%zu queries, %zu partial: median %.2f ms, p99 %.2f ms\n", count, partial,
                latencies[count / 2].count(), latencies[count * 99 / 100].count());
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc < 2 || argc > 3) throw std::invalid_argument("it takes one or two arguments");
    if (argc == 3) alarm(static_cast<unsigned>(std::stoul(argv[2])));

    // Threads inherit the mask, so these reach only the sigwait() below.
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGINT, SIGTERM, SIGALRM}) sigaddset(&signals, number);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    Engine engine(argv[1]);
    constexpr long writer_count = 8;
    ThreadPool<> clients("client{}", threadpool::Options{writer_count + 1});
    const threadpool::StopSource stop;
    std::future<void> reader = clients.async(keep_querying, std::ref(engine), stop.token());
    std::vector<std::future<std::size_t>> writers;
    for (long writer = 1; writer <= writer_count; ++writer) {
        writers.push_back(clients.async(keep_writing, std::ref(engine), stop.token(), writer));
    }

    int received = 0;
    sigwait(&signals, &received);
    stop.request_stop();
    std::size_t writes = 0;
    for (std::future<std::size_t>& writer : writers) writes += writer.get();
    reader.get();
    const std::size_t rows = engine.stop();
    std::printf("stopped: %zu writes, %zu rows, %ju compactions\n", writes, rows,
                std::uintmax_t{engine.compactions()});
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\nusage: storage_engine LOG [SECONDS]\n", error.what());
    return 2;
}
