// An HTTP server on loopback whose tenants share one pool by weight. It needs Boost.Beast.
//
//     job_server [--port N] [--threads N] TENANT=WEIGHT...
//
//     GET /TENANT/MS           computes for MS milliseconds in all, in parallel, within a second
//     GET /TENANT/MS/DEADLINE  the same, within DEADLINE milliseconds
//     GET /metrics             the counters, for Prometheus
//
// A request that its tenant has no room or time for gets 503, and one that misses its deadline 504.
// On SIGINT or SIGTERM it answers the requests that it has, and exits.
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <map>
#include <set>
#include <sstream>
#include <string>

#include "threadpool.hh"
#include "threadpool/parallel.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/timers.hh"
#include "threadpool/workload.hh"

namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using std::chrono::milliseconds;

constexpr std::size_t most_queued = 1000;  // For each tenant.
constexpr milliseconds target_wait{10};
constexpr milliseconds default_deadline{1000};
constexpr milliseconds time_to_ask{5000};
constexpr milliseconds pause_after_failed_accept{100};

template <typename Number>
Number parse(const std::string& text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
        throw std::invalid_argument("not a whole number in range: " + text);
    }
    return number;
}

// In place of real work.
void compute_for_a_millisecond(std::uint16_t /*part*/) {
    const auto end = std::chrono::steady_clock::now() + 1ms;
    while (std::chrono::steady_clock::now() < end) {
    }
}

// One request and its reply. The io_context runs for as long as any is alive.
struct Connection : std::enable_shared_from_this<Connection> {
    explicit Connection(asio::io_context& io) : work(io.get_executor()), stream(io) {}

    // Any thread may call it.
    void reply(http::status status, std::string body) {
        response = {status, request.version(), std::move(body)};
        response.set(http::field::content_type, "text/plain; version=0.0.4");
        response.keep_alive(false);
        response.prepare_payload();
        if (request.method() == http::verb::head) response.body().clear();
        asio::post(stream.get_executor(), [self = shared_from_this()] {
            self->stream.expires_after(time_to_ask);
            http::async_write(self->stream, self->response,
                              [self](beast::error_code /*error*/, std::size_t /*bytes*/) {});
        });
    }

    asio::executor_work_guard<asio::io_context::executor_type> work;
    beast::tcp_stream stream;
    beast::flat_buffer buffer;
    http::request<http::empty_body> request;
    http::response<http::string_body> response;
};

using ConnectionPointer = std::shared_ptr<Connection>;

class Server {
public:
    Server(std::uint16_t port, std::size_t threads, const std::map<std::string, double>& weights)
        : acceptor_(io_, {asio::ip::address_v4::loopback(), port}),
          pool_("job{}", threadpool::Options{threads}) {
        for (const auto& [name, weight] : weights) {
            tenants_.try_emplace(
                name, pool_,
                threadpool::WorkloadOptions{weight, SIZE_MAX, most_queued, target_wait});
        }
    }

    void run() {
        signals_.async_wait([this](beast::error_code /*error*/, int /*signal*/) {
            acceptor_.close();
            for (const ConnectionPointer& connection : silent_) connection->stream.close();
        });
        accept();
        std::printf("listening on 127.0.0.1:%u\n", unsigned{acceptor_.local_endpoint().port()});
        std::fflush(stdout);
        io_.run();
        std::printf("stopped, with %zu tasks lost\n", pool_.shutdown(5s));
    }

private:
    void accept() {
        const auto connection = std::make_shared<Connection>(io_);
        const auto on_accept = [this, connection](beast::error_code error) {
            if (!acceptor_.is_open()) return;
            if (error) {
                accept_later(error);
                return;
            }
            read(connection);
            accept();
        };
        acceptor_.async_accept(connection->stream.socket(), on_accept);
    }

    // With no descriptor left, another try would fail at once.
    void accept_later(beast::error_code error) {
        std::fprintf(stderr, "cannot accept: %s\n", error.message().c_str());
        accept_timer_.expires_after(pause_after_failed_accept);
        accept_timer_.async_wait([this](beast::error_code /*error*/) { accept(); });
    }

    void read(const ConnectionPointer& connection) {
        silent_.insert(connection);
        connection->stream.expires_after(time_to_ask);
        const auto on_read = [this, connection](beast::error_code error, std::size_t /*bytes*/) {
            silent_.erase(connection);
            try {
                if (error) throw std::invalid_argument(error.message());
                route(connection);
            } catch (const std::invalid_argument& complaint) {
                connection->reply(http::status::bad_request, complaint.what());
            }
        };
        http::async_read(connection->stream, connection->buffer, connection->request, on_read);
    }

    void route(const ConnectionPointer& connection) {
        const http::verb method = connection->request.method();
        if (method != http::verb::get && method != http::verb::head) {
            throw std::invalid_argument("only GET and HEAD are served");
        }
        const beast::string_view target = connection->request.target();
        const std::string path(target.substr(0, target.find('?')));
        if (path == "/metrics") {
            connection->reply(http::status::ok, metrics());
            return;
        }
        std::array<std::string, 4> parts;
        std::istringstream rest(path);
        for (std::string& part : parts) std::getline(rest, part, '/');
        const auto tenant = tenants_.find(parts[1]);
        if (tenant == tenants_.end()) {
            connection->reply(http::status::not_found, "no such tenant");
            return;
        }
        submit(connection, tenant->second, parse<std::uint16_t>(parts[2]),
               parts[3].empty() ? default_deadline : milliseconds(parse<std::uint32_t>(parts[3])));
    }

    // Exactly one of the two functions replies. This thread serves every socket, so it must not
    // wait for room.
    void submit(const ConnectionPointer& connection, const threadpool::Workload& tenant,
                std::uint16_t length, milliseconds deadline) {
        const threadpool::StopToken late = timers_.stop_after(deadline).token();
        const threadpool::Executor where = tenant.until(late);
        const auto answer = [connection, where, length] {
            try {
                threadpool::parallel_for(where, std::uint16_t{0}, length, compute_for_a_millisecond,
                                         1);
                connection->reply(http::status::ok, "done");
            } catch (const threadpool::Cancelled&) {
                connection->reply(http::status::gateway_timeout, "too late");
            }
        };
        const auto refuse = [connection, late] {
            if (late.stop_requested()) {
                connection->reply(http::status::gateway_timeout, "too late");
            } else {
                connection->reply(http::status::service_unavailable, "overloaded");
            }
        };
        static_cast<void>(where.try_enqueue(threadpool::or_else(answer, refuse)));
    }

    std::string metrics() const {
        std::vector<std::pair<std::string, threadpool::Stats>> rows{{"all", pool_.stats()}};
        for (const auto& [name, tenant] : tenants_) rows.emplace_back("/" + name, tenant.stats());
        return threadpool::prometheus_text(rows);
    }

    asio::io_context io_;
    asio::signal_set signals_{io_, SIGINT, SIGTERM};
    tcp::acceptor acceptor_;
    asio::steady_timer accept_timer_{io_};
    std::set<ConnectionPointer> silent_;  // These have yet to send their requests.
    ThreadPool<> pool_;
    threadpool::Timers timers_;
    std::map<std::string, threadpool::Workload> tenants_;
};

}  // namespace

int main(int argc, char** argv) try {
    std::uint16_t port = 0;
    std::size_t threads = threadpool::available_cpus();
    std::map<std::string, double> weights;
    for (int i = 1; i < argc; ++i) {
        const std::string word = argv[i];
        const std::size_t sign = word.find('=');
        if (word == "--port" && i + 1 < argc) {
            port = parse<std::uint16_t>(argv[++i]);
        } else if (word == "--threads" && i + 1 < argc) {
            threads = parse<std::size_t>(argv[++i]);
        } else if (sign != std::string::npos) {
            weights[word.substr(0, sign)] = parse<std::uint32_t>(word.substr(sign + 1));
        } else {
            throw std::invalid_argument("unknown argument: " + word);
        }
    }
    if (weights.empty()) throw std::invalid_argument("there is no tenant");
    Server(port, threads, weights).run();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\nusage: job_server [--port N] [--threads N] TENANT=WEIGHT...\n",
                 error.what());
    return 2;
}
