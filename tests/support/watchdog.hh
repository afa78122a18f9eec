#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

// Calls `report` and aborts if `limit` passes with no pet().
class Watchdog {
public:
    Watchdog(std::chrono::seconds limit, std::function<void()> report)
        : thread_([this, limit, report = std::move(report)] {
              std::unique_lock lock(mutex_);
              for (std::uint64_t seen = pets_;
                   !stopping_.wait_for(lock, limit, [this] { return stopped_; }); seen = pets_) {
                  if (pets_ != seen) continue;
                  report();
                  std::abort();
              }
          }) {}
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;

    ~Watchdog() {
        {
            const std::lock_guard lock(mutex_);
            stopped_ = true;
        }
        stopping_.notify_one();
        thread_.join();
    }

    void pet() {
        const std::lock_guard lock(mutex_);
        ++pets_;
    }

private:
    std::mutex mutex_;
    std::condition_variable stopping_;
    std::uint64_t pets_ = 0;
    bool stopped_ = false;
    std::thread thread_;
};
