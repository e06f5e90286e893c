#include "strategy/formats/cluster_file.h"

#include <charconv>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "strategy/formats/json_text.h"
#include "strategy/formats/json_value.h"
#include "strategy/formats/quantities.h"
#include "strategy/plan/mesh.h"

namespace partita {
namespace {

constexpr int64_t kVersion = 1;
constexpr int kOldestArch = 80, kNewestArch = 999;
constexpr int64_t kMostMultiprocessors = 1 << 16;

// What a field may hold.
struct Range {
  Measure measure;
  double least, most;
  const char* wanted;
};

constexpr Range kMemory{Measure::Bytes, 1, 0x1p60, R"(a size above 0, such as "80 GiB")"};
constexpr Range kWorkspace{Measure::Bytes, 0, 0x1p40, R"(a size of up to 1 TiB, such as "32 MiB")"};
constexpr Range kRate{Measure::FlopRate, 1e3, 1e21, R"(a rate above 0, such as "700 TFLOP/s")"};
constexpr Range kBandwidth{Measure::Bandwidth, 1e3, 1e18,
                           R"(a bandwidth above 0, such as "50 GB/s" or, in bits, "400 Gb/s")"};
constexpr Range kDelay{Measure::Time, 0, 1, R"(a time from 0 to 1 s, such as "5 us")"};

template <class Owner>
struct Field {
  const char* key;
  double Owner::* member;
  Range range;
  bool isRequired = false;
};

constexpr Field<Cluster> kDeviceFields[] = {
    {"memory_bandwidth", &Cluster::memoryBytesPerSecond, kBandwidth, true},
    {"f32_rate", &Cluster::f32FlopsPerSecond, kRate, true},
    {"half_rate", &Cluster::halfFlopsPerSecond, kRate, true},
    {"fp8_rate", &Cluster::fp8FlopsPerSecond, kRate},
    {"attention_rate", &Cluster::attentionFlopsPerSecond, kRate},
    {"peak_f32_rate", &Cluster::peakF32FlopsPerSecond, kRate},
    {"peak_half_rate", &Cluster::peakHalfFlopsPerSecond, kRate},
    {"launch_time", &Cluster::launchSeconds, kDelay}};

constexpr Field<Link> kLinkFields[] = {
    {"bandwidth", &Link::bytesPerSecond, kBandwidth, true},
    {"all_reduce_bandwidth", &Link::allReduceBytesPerSecond, kBandwidth},
    {"latency", &Link::latencySeconds, kDelay, true},
    {"hop_latency", &Link::hopSeconds, kDelay}};

double quantityOf(const JsonValue& value, const Range& range) {
  const std::optional<double> amount =
      value.isText() ? parseQuantity(value.text(), range.measure) : std::nullopt;
  if (!amount || *amount < range.least || *amount > range.most) value.refuseValue(range.wanted);
  return *amount;
}

// `keys` are the object's others. What it leaves out stays as it is in `owner`.
template <class Owner, size_t Count>
void readFields(const JsonValue& object, const Field<Owner> (&fields)[Count],
                std::vector<std::string> keys, bool hasPreset, Owner& owner) {
  for (const Field<Owner>& field : fields) keys.emplace_back(field.key);
  object.expectKeys(keys);
  for (const Field<Owner>& field : fields) {
    const JsonValue value =
        field.isRequired && !hasPreset ? object.at(field.key) : object[field.key];
    if (value) owner.*field.member = quantityOf(value, field.range);
  }
}

template <class Owner, size_t Count>
void writeFields(const Owner& owner, const Field<Owner> (&fields)[Count], JsonFields& object) {
  for (const Field<Owner>& field : fields) {
    if (!field.isRequired && owner.*field.member == 0) continue;
    object.add(field.key, formatQuantity(owner.*field.member, field.range.measure));
  }
}

int architectureOf(const JsonValue& value) {
  const std::string text = value.isText() ? value.text() : "";
  if (text == "cpu") return 0;
  int arch = 0;
  if (text.starts_with("sm_")) std::from_chars(text.data() + 3, text.data() + text.size(), arch);
  if (arch < kOldestArch || arch > kNewestArch || text != concat("sm_", arch)) {
    value.refuseValue(concat(R"("cpu", or a GPU's of "sm_)", kOldestArch, "\" or later"));
  }
  return arch;
}

Cluster presetOf(const JsonValue& value) {
  std::string names;
  for (const Cluster& preset : clusterPresets()) {
    if (value.isText() && value.text() == preset.name) return preset;
    names += (names.empty() ? "one of " : ", ") + preset.name;
  }
  value.refuseValue(names);
}

std::string nameIn(const JsonValue& object, const std::string& otherwise) {
  const JsonValue name = object["name"];
  if (name && name.text().empty()) name.refuseValue("a name, or leave it out");
  return name ? name.text() : otherwise;
}

// Either may be a preset's, so that the file has only the other.
void checkPeak(const std::string& key, double rate, double peak) {
  if (peak == 0 || rate <= peak) return;
  refuse("device.", key, " is ", formatQuantity(rate, Measure::FlopRate), ", above device.peak_",
         key, " of ", formatQuantity(peak, Measure::FlopRate), "; change one of them");
}

void readDevice(const JsonValue& device, bool hasPreset, Cluster& cluster) {
  readFields(device, kDeviceFields, {"architecture", "memory", "workspace", "multiprocessors"},
             hasPreset, cluster);
  checkPeak("f32_rate", cluster.f32FlopsPerSecond, cluster.peakF32FlopsPerSecond);
  checkPeak("half_rate", cluster.halfFlopsPerSecond, cluster.peakHalfFlopsPerSecond);
  const auto required = [&](const char* key) { return hasPreset ? device[key] : device.at(key); };
  if (const JsonValue arch = required("architecture")) cluster.cudaArch = architectureOf(arch);
  if (const JsonValue memory = required("memory")) {
    cluster.memoryBytes = static_cast<int64_t>(quantityOf(memory, kMemory));
  }
  // The runtime gives every GPU's matrix library the same.
  if (!hasPreset && cluster.isGpu()) cluster.workspaceBytes = clusterNamed("h100").workspaceBytes;
  if (const JsonValue workspace = device["workspace"]) {
    cluster.workspaceBytes = static_cast<int64_t>(quantityOf(workspace, kWorkspace));
  }
  if (const JsonValue count = device["multiprocessors"]) {
    cluster.multiprocessors = count.integer(1, kMostMultiprocessors);
  }
}

std::vector<Link> readLinks(const JsonValue& list, int64_t allDevices) {
  const std::vector<JsonValue> items = list.items();
  if (items.empty()) list.refuseValue("at least one level of links");
  std::vector<Link> links;
  int64_t nearer = 1;
  for (const JsonValue& item : items) {
    Link& link = links.emplace_back();
    readFields(item, kLinkFields, {"name", "devices"}, /*hasPreset=*/false, link);
    link.name = nameIn(item, concat("level ", links.size()));
    if (links.size() == items.size()) {
      const JsonValue count = item["devices"];
      if (count && count.integer(1, kMaxDevices) != allDevices) {
        count.refuseValue(R"(the file's own "devices", or nothing: the last level joins them all)");
      }
      break;
    }
    link.devices = item.at("devices").integer(2, kMaxDevices);
    if (link.devices == nearer || link.devices % nearer != 0) {
      item["devices"].refuseValue(concat("a larger multiple of the ", nearer,
                                         " of the level before; the nearest is first"));
    }
    nearer = link.devices;
  }
  return links;
}

Cluster readCluster(const JsonValue& root, const std::string& fileName) {
  const int64_t version = root.at("version").integer(1, kMaxDevices);
  if (version > kVersion) {
    refuse("version is ", version, ", and this release reads up to ", kVersion,
           "; use a later Partita");
  }
  root.expectKeys({"version", "name", "like", "devices", "device", "links"});
  const auto hasPreset = static_cast<bool>(root["like"]);
  const auto required = [&](const char* key) { return hasPreset ? root[key] : root.at(key); };
  Cluster cluster = hasPreset ? presetOf(root["like"]) : Cluster();
  cluster.name = nameIn(root, fileName);
  if (const JsonValue count = root["devices"]) cluster.devices = count.integer(1, kMaxDevices);
  readDevice(required("device"), hasPreset, cluster);
  if (const JsonValue links = required("links")) cluster.links = readLinks(links, cluster.devices);
  return cluster;
}

}  // namespace

Cluster readClusterFile(const std::filesystem::path& path) {
  const std::string text = readFile(path);
  try {
    return readCluster(JsonValue::parse(text), printable(path.stem().string()));
  } catch (const Error& error) {
    refuse("the cluster file ", printable(path.string()), ": ", error.what());
  }
}

std::string toClusterFile(const Cluster& cluster) {
  const auto sizeText = [](int64_t bytes) {
    return formatQuantity(static_cast<double>(bytes), Measure::Bytes);
  };
  JsonFields device;
  device.add("architecture", cluster.isGpu() ? concat("sm_", cluster.cudaArch) : "cpu");
  device.add("memory", sizeText(cluster.memoryBytes));
  writeFields(cluster, kDeviceFields, device);
  if (cluster.multiprocessors > 0) device.add("multiprocessors", cluster.multiprocessors);
  if (cluster.isGpu() || cluster.workspaceBytes > 0) {
    device.add("workspace", sizeText(cluster.workspaceBytes));
  }
  std::vector<JsonText> links;
  for (const Link& link : cluster.links) {
    JsonFields level;
    level.add("name", link.name);
    if (link.devices > 0) level.add("devices", link.devices);
    writeFields(link, kLinkFields, level);
    links.push_back(level.onLines(2));
  }
  JsonFields root;
  root.add("version", kVersion).add("name", cluster.name);
  if (cluster.devices > 0) root.add("devices", cluster.devices);
  root.add("device", device.onLines(1)).add("links", listOnLines(links, 1));
  return root.onLines(0).text + "\n";
}

}  // namespace partita
