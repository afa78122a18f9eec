/// @file
/// Gives tasks a name, which an Inspector shows. See docs/inspect.md.
#pragma once

#include <memory>
#include <string_view>

#include "base/compiler.hh"

namespace threadpool {

namespace detail {
class LabelText;
}  // namespace detail

/// Tasks that this thread submits in its scope carry its name, file and line. So do the tasks that
/// those submit, if they are watched. The innermost label wins.
class Label {
public:
    /// It copies `name`, and keeps `file`.
    [[nodiscard]] explicit Label(std::string_view name,
                                 const char* file = THREADPOOL_DETAIL_CALLER_FILE,
                                 int line = THREADPOOL_DETAIL_CALLER_LINE);
    Label(const Label&) = delete;
    Label& operator=(const Label&) = delete;
    ~Label();

private:
    std::shared_ptr<detail::LabelText> text_;
};

}  // namespace threadpool
