// Eigen's tensors on a pool, and a product to try it with.
#pragma once

#define EIGEN_USE_THREADS
#include <unsupported/Eigen/CXX11/Tensor>

#include "threadpool.hh"

// Give it the Options that the pool was made with. Eigen wants every thread's id to be below
// NumThreads(), and a spare has one too.
class EigenOnPool final : public Eigen::ThreadPoolInterface {
public:
    EigenOnPool(ThreadPool<>& pool, const threadpool::Options& options)
        : pool_(pool), ids_(static_cast<int>(options.max_threads + options.max_spare_threads)) {}

    int NumThreads() const override { return ids_; }
    int CurrentThreadId() const override {
        return pool_.worker_index() ? static_cast<int>(*pool_.worker_index()) : -1;
    }

    // Eigen's caller sleeps where the pool cannot see it. So a task of the pool's own does the work
    // itself, or every worker could be left waiting for another.
    void Schedule(std::function<void()> work) override {
        static thread_local bool is_eigens = false;
        const auto task = [work] { is_eigens = true, work(), is_eigens = false; };
        if ((pool_.worker_index() && !is_eigens) || !pool_.enqueue(task)) work();
    }

private:
    ThreadPool<>& pool_;
    const int ids_;
};

// Squares a matrix of ones, and returns whether that came out right.
inline bool square_ones(const Eigen::ThreadPoolDevice& device, Eigen::Index side) {
    Eigen::Tensor<float, 2> ones(side, side);
    Eigen::Tensor<float, 2> square(side, side);
    ones.setConstant(1);
    square.device(device) = ones.contract(ones, Eigen::array<Eigen::IndexPair<int>, 1>{{{1, 0}}});
    return std::count(square.data(), square.data() + square.size(), static_cast<float>(side)) ==
           square.size();
}
