// The soak's trace header. Its tasks throw on purpose, and it checks the count of those.
#pragma once

#define L_EXC(message) static_cast<void>(message)
