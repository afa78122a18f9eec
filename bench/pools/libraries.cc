// Real libraries on one pool of ours, beside the same on the pools that they bring. The two take
// turns, so that both meet the same noise.
#include <jxl/thread_parallel_runner_cxx.h>

#include "../../examples/one_pool/eigen.hh"
#include "../../examples/one_pool/fftw.hh"
#include "../../examples/one_pool/httplib.hh"
#include "../../examples/one_pool/libjxl.hh"
#include "../workloads.hh"

namespace {

using bench::require;

class Libraries {
public:
    explicit Libraries(std::size_t workers)
        : options_(options_for(workers)),
          threads_(static_cast<int>(workers)),
          pool_("W{}", options_),
          eigen_adapter_(pool_, options_),
          eigen_own_(threads_),
          jxl_own_(JxlThreadParallelRunnerMake(nullptr, workers)),
          transform_((fftw_init_threads(), 512), threads_) {}

    void fftw() {
        is_ours_ ? run_fftw_on(pool_) : fftw_threads_set_callback(nullptr, nullptr);
        for (int i = 0; i < 30; ++i) require(transform_.run(), "wrong transform");
    }

    void eigen() {
        Eigen::ThreadPoolInterface& own = eigen_own_;
        const Eigen::ThreadPoolDevice device(is_ours_ ? &eigen_adapter_ : &own, threads_);
        for (int i = 0; i < 10; ++i) require(product_.run(device), "wrong product");
    }

    void libjxl() {
        const auto file = is_ours_ ? encode_pattern(768, run_jxl_on_pool, &pool_)
                                   : encode_pattern(768, JxlThreadParallelRunner, jxl_own_.get());
        require(!file.empty(), "no file");
    }

    void httplib() {
        std::function<httplib::TaskQueue*()> make_queue;
        if (is_ours_) make_queue = [this] { return new HttplibOnPool(pool_); };
        const LoopbackServer server([] { return bench::work(30'000), "done"; }, make_queue);
        bench::on_threads(4, [&server] {
            for (int i = 0; i < 100; ++i) require(server.ask() == "done", "wrong reply");
        });
    }

    void together() {
        std::thread first([this] { fftw(); });
        std::thread second([this] { eigen(); });
        libjxl();
        first.join();
        second.join();
    }

    template <void (Libraries::*job)()>
    static void compare(Libraries& self, bench::Shape /*shape*/) {
        const auto milliseconds_on = [&self](bool is_ours) {
            self.is_ours_ = is_ours;
            return bench::nanoseconds_each(1'000'000, [&self] { (self.*job)(); });
        };
        std::vector<double> costs;
        std::vector<double> ratios;
        for (int turn = 0; turn < 7; ++turn) {
            costs.push_back(milliseconds_on(true));
            ratios.push_back(100 * costs.back() / milliseconds_on(false));
        }
        bench::report("cost", bench::quantile(costs, 0.5));
        bench::report("as a percentage of the time on its own pools", bench::quantile(ratios, 0.5));
    }

private:
    static threadpool::Options options_for(std::size_t workers) {
        threadpool::Options options{workers};
        options.max_spare_threads = 8;
        return options;
    }

    const threadpool::Options options_;
    const int threads_;
    bool is_ours_ = true;
    ThreadPool<> pool_;
    EigenOnPool eigen_adapter_;
    const MatrixProduct product_{512, 512, 512};
    Eigen::ThreadPool eigen_own_;
    JxlThreadParallelRunnerPtr jxl_own_;
    WaveTransform transform_;
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run_one_of<Libraries>(argc, argv,
                                        {{"fftw", Libraries::compare<&Libraries::fftw>},
                                         {"eigen", Libraries::compare<&Libraries::eigen>},
                                         {"libjxl", Libraries::compare<&Libraries::libjxl>},
                                         {"httplib", Libraries::compare<&Libraries::httplib>},
                                         {"together", Libraries::compare<&Libraries::together>}});
}
