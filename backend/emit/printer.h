#pragma once

#include "backend/kernels/kernel.h"

namespace partita::backend {

// A kernel's text, before and after its name.
struct KernelSource {
  std::string qualifiers;
  std::string text;             // From the opening of the parameters on.
  std::vector<Symbol> symbols;  // Its parameters after the buffers.

  // For CUDA.
  std::string blocks;
  int threads = 0;
};

KernelSource printForCpu(const Kernel& kernel);
KernelSource printForCuda(const Kernel& kernel);
// As a maker (runtime/kernels/makers.cuh) for a block of that many threads. It is a struct whose
// members are the kernel's parameters but its result.
KernelSource printMaker(const Kernel& kernel, int threads);

// What the two have in common: everything but the loops.
class KernelPrinter {
 public:
  KernelPrinter(const Kernel& kernel, bool hasWideOffsets);

  void line(const std::string& text);
  void open(const std::string& head);
  void close(const char* tail = "");
  // `promise` qualifies each pointer.
  KernelSource finish(std::string qualifiers, const char* promise);
  KernelSource finishMaker();

  const char* offsetType() const { return hasWideOffsets_ ? "int64_t" : "int"; }
  static std::string loopName(int loop) { return "i" + std::to_string(loop); }
  std::string text(const Size& size);
  // The turns of some of the kernel's loops, without those of routed rows that are not in use.
  std::string turnsOf(const std::vector<Loop>& loops);
  // An offset. While `laneOffset` is set, it is added to the innermost loop.
  std::string text(const Affine& index) { return text(index, hasWideOffsets_); }
  std::string laneOffset;

  std::string value(int id) const;
  std::string bufferName(int buffer) const;
  std::string address(int id);
  // Any instruction but a reduction or a scan.
  void print(int id);
  void define(int id, const std::string& expression);
  // A load's value from its element, and a store's element.
  void defineLoaded(int id, const std::string& element);
  std::string storedElement(int id) const;

  // A reduction or a scan adds `steps` values one after another into a total.
  void startTotal(int id, int64_t steps);
  bool needsDoubleTotal(int id, int64_t steps) const;
  void addToTotal(int id);
  static std::string total(int id) { return "total" + std::to_string(id); }
  static std::string kept(int id) { return "kept" + std::to_string(id); }

 private:
  std::string text(const Affine& index, bool isWide);
  std::string expression(const Instruction& instruction);

  const Kernel& kernel_;
  bool hasWideOffsets_;
  std::string body_;
  int depth_ = 1;
  std::set<Symbol> symbols_;
};

}  // namespace partita::backend
