// cpp-httplib's connections on a pool, and a server to try it with.
#pragma once

#include <httplib.h>

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "threadpool.hh"
#include "threadpool/blocking.hh"
#include "threadpool/stop.hh"

// httplib needs each connection to be served, since that is what closes its socket. It also needs
// shutdown() to wait for them all. So a second pool stands by, which makes a thread only for a
// connection that the first has refused or dropped.
//
// A connection mostly waits on its socket, so give it a pool that is made with Options and has
// spares.
class HttplibOnPool final : public httplib::TaskQueue {
    // It is void in some versions, and bool in others.
    using Accepted = decltype(std::declval<TaskQueue&>().enqueue({}));

public:
    explicit HttplibOnPool(const threadpool::Executor& where) : where_(where) {}

    // Each connection is a task by itself, so an exception that leaves one does not touch the
    // others.
    Accepted enqueue(std::function<void()> serve) override {
        const auto task = [serve = std::move(serve), open = open_] {
            const threadpool::Blocking blocking;
            serve();
        };
        where_.enqueue(threadpool::or_else(task, [this, task] { standby_.enqueue(task); }));
        return Accepted(true);
    }

    void shutdown() override {
        const threadpool::Blocking blocking;
        open_ = nullptr;
        all_closed_.wait();
    }

private:
    struct SignalOnRelease {
        ~SignalOnRelease() { promise.set_value(); }
        std::promise<void> promise;
    };

    const threadpool::Executor where_;
    ThreadPool<> standby_{"httplib{}", threadpool::Options{1, 0}};
    std::shared_ptr<SignalOnRelease> open_ =
        std::make_shared<SignalOnRelease>();  // Each connection shares it.
    std::future<void> all_closed_ = open_->promise.get_future();
};

// Serves on a free port of the loopback address, until it is destroyed.
class LoopbackServer {
public:
    // Without a `make_queue`, it has httplib's own pool.
    LoopbackServer(const std::function<std::string()>& answer,
                   const std::function<httplib::TaskQueue*()>& make_queue) {
        if (make_queue) server_.new_task_queue = make_queue;
        server_.Get("/",
                    [answer](const httplib::Request& /*request*/, httplib::Response& response) {
                        response.set_content(answer(), "text/plain");
                    });
        server_.Get(
            "/throws", [](const httplib::Request& /*request*/, httplib::Response& response) {
                response.set_content_provider(
                    1, "text/plain", [](std::size_t, std::size_t, httplib::DataSink&) -> bool {
                        throw std::runtime_error("a content provider has failed");
                    });
            });
        port_ = server_.bind_to_any_port("127.0.0.1");
        if (port_ < 0) throw std::runtime_error("cannot listen on the loopback address");
        listener_ = std::thread([this] { server_.listen_after_bind(); });
        while (!server_.is_running()) std::this_thread::yield();
    }
    LoopbackServer(const LoopbackServer&) = delete;
    LoopbackServer& operator=(const LoopbackServer&) = delete;
    ~LoopbackServer() {
        server_.stop();
        listener_.join();
    }

    // Asks for a page whose content provider throws, and does not wait long for it.
    void ask_in_vain() const {
        httplib::Client client("127.0.0.1", port_);
        client.set_read_timeout(0, 1000);
        client.Get("/throws");
    }

    // The body of a reply, or nothing.
    std::string ask() const {
        const httplib::Result reply = httplib::Client("127.0.0.1", port_).Get("/");
        return reply ? reply->body : "";
    }

private:
    httplib::Server server_;
    int port_;
    std::thread listener_;
};
