// The trace header of the random programs. It hears of the exceptions that nobody has read.
#pragma once

namespace programs {
void note_unhandled_error();
}

#define L_EXC(message) programs::note_unhandled_error()
