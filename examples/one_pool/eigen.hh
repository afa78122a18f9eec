// Eigen's tensors on a pool, and a product to try it with.
#pragma once

#define EIGEN_USE_THREADS
#include <unsupported/Eigen/CXX11/Tensor>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "threadpool.hh"
#include "threadpool/stop.hh"

// Eigen hands over pieces of work, and then sleeps until all have run. It needs two things.
//
//  - No piece may run inside Schedule(). Pieces share a thread's scratch space, so one that
//    interrupts another gives a wrong product.
//  - Every piece must run, even if the pool drops it, or has no worker that is not asleep in Eigen.
//
// So a second pool stands by. It makes a thread only for a piece that the first has dropped, or to
// take the place of a worker that has called Eigen.
class EigenOnPool final : public Eigen::ThreadPoolInterface {
public:
    // Give it the Options that the pool was made with. Eigen wants every thread's id to be below
    // NumThreads(), and a spare has one too.
    EigenOnPool(ThreadPool<>& pool, const threadpool::Options& options)
        : pool_(pool),
          standby_("eigen{}", threadpool::Options{options.max_threads, 0}),
          ids_(static_cast<int>(options.max_threads + options.max_spare_threads)) {}

    int NumThreads() const override { return ids_; }
    int CurrentThreadId() const override {
        return pool_.worker_index() ? static_cast<int>(*pool_.worker_index()) : -1;
    }

    void Schedule(std::function<void()> work) override {
        const bool is_for_worker =
            current_piece ? current_piece->is_for_worker : pool_.worker_index().has_value();
        const auto piece = std::make_shared<Piece>(std::move(work), is_for_worker);
        const auto run = [piece] { piece->run_once(); };
        const auto stand_by = [run, standby = standby_.executor()] { standby.enqueue(run); };

        // The last piece may end, and this adapter with it, before these calls return.
        const threadpool::Executor pool = pool_;
        if (is_for_worker) stand_by();
        static_cast<void>(pool.try_enqueue(threadpool::or_else(run, stand_by)));
    }

private:
    struct Piece {
        Piece(std::function<void()> given, bool for_worker)
            : work(std::move(given)), is_for_worker(for_worker) {}

        void run_once() {
            if (is_taken.exchange(true)) return;
            current_piece = this;
            std::exchange(work, nullptr)();
            current_piece = nullptr;
        }

        std::function<void()> work;
        const bool is_for_worker;  // One of the pool's workers sleeps until it has run.
        std::atomic<bool> is_taken{false};
    };

    static inline thread_local const Piece* current_piece = nullptr;

    const threadpool::Executor pool_;
    ThreadPool<> standby_;
    const int ids_;
};

// Multiplies two matrices of small integers, whose product a float holds exactly.
class MatrixProduct {
public:
    MatrixProduct(Eigen::Index rows, Eigen::Index inner, Eigen::Index columns)
        : left_(rows, inner), right_(inner, columns), expected_(rows, columns) {
        unsigned state = 1;
        const auto next = [&state] {
            state = state * 1664525U + 1013904223U;
            return static_cast<float>(state >> 29U);
        };
        std::generate_n(left_.data(), left_.size(), next);
        std::generate_n(right_.data(), right_.size(), next);
        expected_ = left_.contract(right_, dimensions());
    }

    // Returns whether the device gets the same product as one thread does.
    bool run(const Eigen::ThreadPoolDevice& device) const {
        Matrix product(expected_.dimensions());
        product.device(device) = left_.contract(right_, dimensions());
        return std::equal(product.data(), product.data() + product.size(), expected_.data());
    }

private:
    using Matrix = Eigen::Tensor<float, 2>;

    static Eigen::array<Eigen::IndexPair<int>, 1> dimensions() { return {{{1, 0}}}; }

    Matrix left_;
    Matrix right_;
    Matrix expected_;
};
