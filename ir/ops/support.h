#pragma once

// What every op's file uses.

#include <cmath>

#include "base/error.h"
#include "ir/annotations.h"
#include "ir/term_builder.h"
#include "ir/types.h"
#include "ir/verifier.h"
