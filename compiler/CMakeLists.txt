add_subdirectory(onnx)
add_subdirectory(hugging_face)
