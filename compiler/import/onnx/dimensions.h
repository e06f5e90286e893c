#pragma once

#include "compiler/import/arrays/bound_dims.h"
#include "compiler/import/import_request.h"
#include "compiler/import/onnx/format/model.h"

namespace partita::onnx_import {

using arrays::BoundDims;

BoundDims bindDimensions(const std::vector<Port>& inputs, const ImportRequest& options);

Shape boundShape(const Port& input, const BoundDims& dims);

}  // namespace partita::onnx_import
