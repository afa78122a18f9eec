// cpp-httplib's connections on a pool, and a server to try it with.
#pragma once

#include <httplib.h>

#include <string>
#include <thread>

#include "threadpool/blocking.hh"
#include "threadpool/task_group.hh"

// A connection mostly waits on its socket, so it needs a pool that is made with Options and has
// spares. httplib expects shutdown() to wait for the connections.
class HttplibOnPool final : public httplib::TaskQueue {
    // It is void in some versions, and bool in others.
    using Accepted = decltype(std::declval<TaskQueue&>().enqueue({}));

public:
    explicit HttplibOnPool(const threadpool::Executor& where) : connections_(where) {}

    Accepted enqueue(std::function<void()> serve) override {
        connections_.run([serve = std::move(serve)] {
            const threadpool::Blocking blocking;
            serve();
        });
        return Accepted(true);
    }
    void shutdown() override { connections_.wait(); }

private:
    threadpool::TaskGroup connections_;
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
