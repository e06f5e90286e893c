#pragma once

#include "backend/runtime/calibration/measurements.h"
#include "backend/runtime/device.h"

namespace partita::calibration {

// Collective. Times the device that makeDevice gives.
Measurements measureMachine(const runtime::Ranks& ranks, const runtime::NoteSink& note);

}  // namespace partita::calibration
