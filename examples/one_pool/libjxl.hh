// libjxl on a pool, and an image to try it with.
#pragma once

#include <jxl/encode_cxx.h>

#include <cstdint>
#include <vector>

#include "threadpool/parallel.hh"

// A JxlParallelRunner, whose opaque pointer is a ThreadPool<>. libjxl keeps scratch space for each
// thread id, so the ids are a loop's slots.
inline JxlParallelRetCode run_jxl_on_pool(void* opaque, void* job, JxlParallelRunInit init,
                                          JxlParallelRunFunction run, std::uint32_t first,
                                          std::uint32_t last) {
    ThreadPool<>& pool = *static_cast<ThreadPool<>*>(opaque);
    const threadpool::LoopOptions options{1, {}, pool.max_threads() + 1};
    if (const JxlParallelRetCode error = init(job, options.slots)) return error;
    const auto body = [=](std::uint32_t value, std::uint32_t /*end*/, std::size_t slot) {
        run(job, value, slot);
    };
    threadpool::parallel_for_chunks(pool, first, last, body, options);
    return 0;
}

// Encodes a grey square with a pattern. The result is empty if that failed.
inline std::vector<std::uint8_t> encode_pattern(std::uint32_t side, JxlParallelRunner runner,
                                                void* opaque) {
    std::vector<std::uint8_t> pixels(std::size_t{side} * side);
    for (std::size_t i = 0; i < pixels.size(); ++i)
        pixels[i] = static_cast<std::uint8_t>(i % side * (i / side) / 64);
    JxlBasicInfo info;
    JxlEncoderInitBasicInfo(&info);
    info.xsize = info.ysize = side;
    info.num_color_channels = 1;
    JxlColorEncoding colour;
    JxlColorEncodingSetToSRGB(&colour, JXL_TRUE);
    const JxlPixelFormat format{1, JXL_TYPE_UINT8, JXL_NATIVE_ENDIAN, 0};

    const JxlEncoderPtr encoder = JxlEncoderMake(nullptr);
    JxlEncoderSetParallelRunner(encoder.get(), runner, opaque);
    JxlEncoderSetBasicInfo(encoder.get(), &info);
    JxlEncoderSetColorEncoding(encoder.get(), &colour);
    JxlEncoderAddImageFrame(JxlEncoderFrameSettingsCreate(encoder.get(), nullptr), &format,
                            pixels.data(), pixels.size());
    JxlEncoderCloseInput(encoder.get());
    std::vector<std::uint8_t> file(2 * pixels.size());
    std::uint8_t* end = file.data();
    std::size_t room = file.size();
    const bool is_done = JxlEncoderProcessOutput(encoder.get(), &end, &room) == JXL_ENC_SUCCESS;
    file.resize(is_done ? file.size() - room : 0);
    return file;
}
