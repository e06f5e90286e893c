#pragma once

#include "runtime/core/device.h"
#include "tools/partita/calibrate/probe/measurements.h"

namespace partita::calibration {

// Collective. Times the device that makeDevice gives.
Measurements measureMachine(const runtime::Ranks& ranks, const runtime::NoteSink& note);

}  // namespace partita::calibration
