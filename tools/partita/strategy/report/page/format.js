// Numbers read as the command line prints them.

const sum = (items, amountOf = (item) => item) =>
  items.reduce((total, item) => total + amountOf(item), 0);
const largest = (items, amountOf = (item) => item) =>
  items.reduce((most, item) => Math.max(most, amountOf(item)), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

// A map from each key to its items, in the order of their first appearance.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Lists of neighbours that have equal keys.
function runsOf(items, keyOf) {
  const runs = [];
  let lastKey;
  items.forEach((item, at) => {
    const key = keyOf(item, at);
    if (at === 0 || key !== lastKey) runs.push([]);
    runs.at(-1).push(item);
    lastKey = key;
  });
  return runs;
}

function threeDigits(value) {
  const decimals = value < 10 ? 2 : value < 100 ? 1 : 0;
  // Sizes often lie halfway, as 1.625 does, and C rounds those to even.
  const scaled = value * 10 ** decimals;
  return (scaled % 2 === 0.5 ? Math.floor(scaled) / 10 ** decimals : value).toFixed(decimals);
}

const formatCount = (count) => count.toLocaleString("en-US");
const counted = (count, noun, plural = `${noun}s`) =>
  `${formatCount(count)} ${count === 1 ? noun : plural}`;
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const formatTuple = (counts) => `(${counts.join(",")}${counts.length === 1 ? "," : ""})`;
const formatShape = (shape) => `[${shape.join(", ")}]`;

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

function formatBytes(bytes) {
  if (bytes < 1024) return `${Math.round(bytes)} B`;
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), 4);
  return `${threeDigits(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

function formatSeconds(seconds) {
  if (seconds < 1e-3) return `${threeDigits(seconds * 1e6)} \u00b5s`;
  return seconds < 1 ? `${threeDigits(seconds * 1e3)} ms` : `${threeDigits(seconds)} s`;
}

function formatShare(part, whole) {
  const percent = whole > 0 ? 100 * part / whole : 0;
  if (percent > 0 && percent < 0.1) return "under 0.1%";
  return `${percent.toFixed(percent > 0 && percent < 10 ? 1 : 0)}%`;
}

const formatChange = (change, format) =>
  !change ? "same" : (change < 0 ? "\u2212" : "+") + format(Math.abs(change));

// "0–5, 7" for ascending numbers.
const formatRanges = (numbers) => runsOf(numbers, (number, at) => number - at)
  .map((run) => run.length > 1 ? `${run[0]}\u2013${run.at(-1)}` : `${run[0]}`).join(", ");

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

const formatTransfer = (transfer) =>
  `${transfer.kind} of ${formatBytes(transfer.bytes)} among ${transfer.groupSize}`;
