#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/layout/shape.h"

namespace partita {

// Visits the longest contiguous runs that `box` makes in a row-major tensor, in order.
void forEachRun(const Shape& shape, const Box& box,
                const std::function<void(int64_t first, int64_t count)>& visit);

// Between a whole tensor and a dense copy of its box, for elements of `width` bytes.
void extractBox(const Shape& shape, const Box& box, int64_t width, const std::byte* whole,
                std::byte* part);
void insertBox(const Shape& shape, const Box& box, int64_t width, const std::byte* part,
               std::byte* whole);

}  // namespace partita
