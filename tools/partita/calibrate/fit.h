#pragma once

#include "strategy/plan/cluster.h"
#include "tools/partita/calibrate/probe/measurements.h"

namespace partita::calibrate {

// `cluster` with the rates and latencies under which the cost model predicts the measured times. It
// keeps its links if none were measured.
Cluster fitCluster(Cluster cluster, const calibration::Measurements& measured);

}  // namespace partita::calibrate
