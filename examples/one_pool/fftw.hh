// FFTW on a pool, and a transform to try it with.
#pragma once

#include <fftw3.h>

#include <complex>
#include <vector>

#include "threadpool/parallel.hh"

// Every plan then runs on `pool`, which must outlive them. FFTW nests these loops.
inline void run_fftw_on(ThreadPool<>& pool) {
    const auto loop = [](void* (*work)(char*), char* jobs, std::size_t size, int count,
                         void* data) {
        threadpool::parallel_for(*static_cast<ThreadPool<>*>(data), 0, count,
                                 [=](std::size_t job) { work(jobs + job * size); });
    };
    fftw_threads_set_callback(loop, &pool);
}

// The transform of a square whose columns have three waves. FFTW's planner is not thread-safe, so
// make these on one thread.
class WaveTransform {
public:
    WaveTransform(int side, int threads)
        : in_(static_cast<std::size_t>(side) * static_cast<std::size_t>(side)), out_(in_.size()) {
        for (std::size_t i = 0; i < in_.size(); ++i)
            in_[i] = std::polar(1.0, 2 * std::acos(-1.0) * 3 * static_cast<double>(i) / side);
        fftw_plan_with_nthreads(threads);
        plan_ = fftw_plan_dft_2d(side, side, reinterpret_cast<fftw_complex*>(in_.data()),
                                 reinterpret_cast<fftw_complex*>(out_.data()), FFTW_FORWARD,
                                 FFTW_ESTIMATE);
    }
    WaveTransform(const WaveTransform&) = delete;
    WaveTransform& operator=(const WaveTransform&) = delete;
    ~WaveTransform() { fftw_destroy_plan(plan_); }

    // Returns whether it found the waves.
    bool run() {
        out_[3] = 0;
        fftw_execute(plan_);
        return std::abs(out_[3] / static_cast<double>(out_.size()) - 1.0) < 1e-6;
    }

private:
    std::vector<std::complex<double>> in_;
    std::vector<std::complex<double>> out_;
    fftw_plan plan_;
};
