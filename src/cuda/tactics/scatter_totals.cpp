// Sums and extremes of floats, which a block combines for its part of the result as kernels/scatter_totals.cuh tells.
// It finds its updates in the rows that its tile overlaps, or an earlier launch deals them into buckets.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/codegen/loop_nest.h"
#include "cuda/tactics/scatter_launch.h"
#include "cuda/tactics/sort.h"

namespace cam::cuda::scatter {
namespace {

using lower::View;

constexpr int kBlockThreads = 1024;
constexpr int kCellBytes = 12;
constexpr int64_t kLongestRow = 16, kLongestCarriedRow = 4;
constexpr int64_t kLeastSlotsForEachUpdate = 4;  // For a census to pay.
constexpr int kSparseRun = 64;

// An item is the `row` updates along the last `row_axes` axes, which go to neighbouring places.
struct Items {
  int row_axes = 0;
  int64_t row = 1;
  int width = 1;  // Of a load from them.
};

// How a block's shared memory is laid out.
struct Room {
  int cells = 0;
  int censuses_each = 0;  // For each thread. With none, every slot has a cell.
  int held = 0, entry_bytes = 0;
  int lists = 0, longest = 0;  // If there are lists, the cells take their place afterwards.

  int lists_bytes() const { return std::max(kCellBytes * cells, (lists * longest * (entry_bytes - 4) + 15) / 16 * 16); }
  int bytes() const {
    if (lists > 0) return lists_bytes() + entry_bytes * held + 4 * (lists + 2);
    return kCellBytes * cells + 8 * censuses_each * kBlockThreads + 144 + entry_bytes * held + 4;
  }
  int64_t page() const { return censuses_each > 0 ? 32 * censuses_each * kBlockThreads : cells; }
};

Shape leading(const Shape& shape, int but) { return {shape.begin(), shape.end() - but}; }
Dim item_count(const Job& job, const Items& items) {
  return ir::element_count(leading(job.updates().shape, items.row_axes));
}
Dim element_count(const Job& job) { return ir::element_count(job.result().shape); }

// Then a run may be any number of times the size that was priced. Stated sizes are within 32 bits here.
bool has_no_maximum(const Dim& count) { return count.range().max > INT32_MAX; }

// 0 if there is neither an update nor anything to fill, and otherwise 1.
Dim has_work(const Job& job) {
  return ir::min(ir::element_count(job.updates().shape) + (job.fill != nullptr ? element_count(job) : 0), 1);
}

Items whole_rows(const Job& job) {
  const Layout layout = layout_of(job.anchor);
  const Shape &from = job.updates().shape, &to = job.result().shape;
  Items items;
  for (auto axis = std::ssize(from) - 1, target = std::ssize(to) - 1; axis >= 0 && target >= 0; --axis, --target) {
    if (layout.roles[axis] != kSlice || job.sources()[target] != axis || from[axis] != to[target] ||
        !from[axis].is_constant() || from[axis].is(0) || from[axis].value() > kLongestRow / items.row)
      break;
    items = {items.row_axes + 1, items.row * from[axis].value(), std::min(layout.width, 4)};
  }
  return items;
}

// For a block that typically has `slots` places, and `entries` entries of `updates` updates in all. One that may get
// any number has all the cells that fit, since each turn with them reads its updates again.
Room room_for(const Target& target, int64_t slots, int64_t entries, int64_t updates, int entry_bytes,
              bool is_unbounded = false) {
  const auto with_spare = [](int64_t mean) { return round_up(mean + mean / 4 + 256, int64_t{64}); };
  Room room{.entry_bytes = entry_bytes};
  const bool is_sparse = slots > kBlockThreads && slots >= kLeastSlotsForEachUpdate * updates;
  if (is_sparse) room.censuses_each = slots > 32 * kBlockThreads ? 2 : 1;
  const int64_t cells = is_sparse ? with_spare(updates) : round_up(std::max<int64_t>(slots, 256), int64_t{64});
  const auto left = [&] { return int64_t{target.shared_bytes_per_block} - room.bytes(); };
  const int64_t most_cells = left() * 3 / 4 / kCellBytes / 64 * 64;
  room.cells = static_cast<int>(is_unbounded ? most_cells : std::min(cells, most_cells));
  room.held = static_cast<int>(std::min(with_spare(entries), left() / entry_bytes));
  return room;
}

// None unless nearly every list would fit, when `entries` are spread evenly over `lists`.
std::optional<Room> room_for_lists(const Target& target, Room room, int64_t lists, int64_t entries) {
  constexpr int64_t kLongestList = 128;
  if (room.censuses_each > 0 || lists > target.shared_bytes_per_block / 64) return {};
  const double mean = static_cast<double>(entries) / static_cast<double>(lists);
  room.held = std::min(2048, target.shared_bytes_per_block / 8 / room.entry_bytes);
  const int64_t fitting =
      ((target.shared_bytes_per_block - room.held * room.entry_bytes - 32) / lists - 4) / (room.entry_bytes - 4);
  room.lists = static_cast<int>(lists);
  room.longest = static_cast<int>(std::min({fitting, kLongestList, 3 * entries / lists + 16}));
  return room.longest >= mean + 6 * std::sqrt(mean) + 4 ? std::optional(room) : std::nullopt;
}

int vector_of(const Job& job, const Items& items, const Room& room) {
  const View& result = job.result();
  const int most = std::min(16 / byte_size(result.type), 8);
  if (room.censuses_each == 0) return items.width;
  return is_dense(result) ? common_width(most, {result.offset}) : vector_width(result, most * byte_size(result.type));
}

// ---- Source

void define_items(KernelSource& source, const Job& job, const Items& items) {
  const Shape& shape = job.updates().shape;
  const Shape outer = leading(shape, items.row_axes);
  const auto coordinates = [&] { return split_index(source, source.variable("item", item_count(job, items)), outer); };
  define_size(source, "items", item_count(job, items));
  source.line("constexpr u32 kNowhere = ~0u;");

  source.line("CAM_DEVICE u32 place_of_item(const Params& p, int item) {{");
  std::vector<Dim> at = coordinates();
  at.resize(shape.size());
  load_indices(source, job.anchor, at);
  source.line("u32 place = 0;");
  for (size_t axis = 0, next = 0; axis + items.row_axes < job.sources().size(); ++axis) {
    const int from = job.sources()[axis];
    source.line("place = place * {} + {};", source.index(job.result().shape[axis]),
                from == ir::kIndexed ? str("(u32)indices[{}]", next++) : source.index(at[from]));
  }
  source.line("return inside ? place : kNowhere;");
  source.line("}}");

  source.line("CAM_DEVICE auto update_of_item(const Params& p, int item, int vector) {{");
  at = coordinates();
  Shape inner(shape.end() - items.row_axes, shape.end());
  if (items.width > 1) inner.back() = ir::floor_div(inner.back(), items.width);
  for (const Dim& along : split_index(source, source.variable("vector", items.row / items.width), inner))
    at.push_back(along);
  at.back() = at.back() * items.width;
  source.line("return load_packed<kWidth>({});", address_of(source, job.updates(), at));
  source.line("}}");
}

void define_result(KernelSource& source, const Job& job, int vector) {
  const View& result = job.result();
  define_size(source, "places", element_count(job));
  source.line("CAM_DEVICE Element* element_at(const Params& p, int place) {{");
  const Dim place = source.variable("place", element_count(job));
  const View flat{result.buffer, result.type, result.offset, {element_count(job)}, {1}};
  source.line("return {};", is_dense(result) ? address_of(source, flat, {place})
                                             : address_of(source, result, split_index(source, place, result.shape)));
  source.line("}}");
  for (const auto& [name, width] : {std::pair("start_at", vector), {"single_start_at", 1}}) {
    source.line("CAM_DEVICE auto {}(const Params& p, u32 place) {{", name);
    if (job.fill != nullptr) return_filled(source, *job.fill, "place", width);
    if (job.fill == nullptr) source.line("return load_packed<{}>(element_at(p, place));", width);
    source.line("}}");
  }
}

KernelSource source_for(const Job& job, const Items& items, const Room& room) {
  const int64_t most_updates = std::min<int64_t>(layout_of(job.anchor).count(kPosition).range().max, INT32_MAX);
  KernelSource source;
  define_basics(source, job.anchor);
  source.constants({{"kThreads", kBlockThreads},
                    {"kFractionBits", 62 - std::bit_width(static_cast<uint64_t>(most_updates))},
                    {"kCells", room.cells},
                    {"kCensusesEach", room.censuses_each},
                    {"kHeld", room.held},
                    {"kWidth", items.width},
                    {"kVector", vector_of(job, items, room)}});
  source.flag("kFills", job.fill != nullptr);
  source.flag("kIsSum", job.combine() == ir::Combine::kSum);
  source.flag("kIsMinimum", job.combine() == ir::Combine::kMin);
  define_items(source, job, items);
  define_result(source, job, vector_of(job, items, room));
  return source;
}

// ---- Prices

// Of `blocks` that each combine `updates` into `slots` places, after reading `found_bytes` in all to find them.
Workload combining(const Job& job, const Room& room, double blocks, double slots, double updates, double found_bytes) {
  const bool is_sparse = room.censuses_each > 0;
  const double pages = std::ceil(slots / static_cast<double>(room.page()));
  const double turns = pages * (is_sparse ? std::ceil(std::max(updates, 1.0) / pages / room.cells) : 1);
  const double filled = 2 * slots * byte_size(job.result().type);
  // Writing a sector here and there costs several times what it does among its neighbours.
  const double bytes = blocks * (job.fill != nullptr ? filled : std::min(filled, 64 * updates));
  const double scattered = job.fill == nullptr && is_sparse ? 3 : 1;
  const double for_each_slot = !is_sparse ? 40 : job.fill != nullptr ? 8 : 3;
  return {.blocks = blocks,
          .threads = kBlockThreads,
          .registers = 64,
          .memory_bytes = bytes,
          .cache_bytes = scattered * bytes + found_bytes,
          .instructions = 150 + (turns * 60 * updates + for_each_slot * slots) / kBlockThreads,
          .round_trips = 3 + 3 * turns};
}

// ---- Tiles

// The leading axes along which an update stays in its own row of the result.
int count_row_axes(const Job& job) {
  int count = 0;
  while (count < std::ssize(job.sources()) && job.sources()[count] == count &&
         (count == 0 || job.updates().shape[count] == job.result().shape[count]))
    ++count;
  return count;
}

std::optional<Offer> tiles_offer(const Problem& problem, const Job& job) {
  constexpr int64_t kLargestTile = 64 * kBlockThreads, kMostSearched = 32 * kBlockThreads;
  const auto in_a_row = [axes = count_row_axes(job)](const View& view) {
    return ir::element_count({view.shape.begin() + axes, view.shape.end()});
  };
  const Dim row_places = ir::max(in_a_row(job.result()), 1), row_items = in_a_row(job.updates());
  const int64_t places = std::max<int64_t>(problem.at(element_count(job)), 1), sms = problem.target.sm_count;
  const int64_t tile = round_up(ceil_div(places, sms * ceil_div(places, sms * kLargestTile)), int64_t{256});
  const int64_t items = problem.at(item_count(job, {}));
  const int64_t searched = std::min(items, (ceil_div(tile, problem.at(row_places)) + 1) * problem.at(row_items));
  if (problem.at(row_items) > kMostSearched || has_no_maximum(row_items)) return {};
  const int64_t updates = ceil_div(items * std::min(tile, places), places);
  const Room room = room_for(problem.target, tile, updates, updates, 8);

  const auto blocks = static_cast<double>(ceil_div(places, tile));
  const double each = static_cast<double>(searched) / kBlockThreads * (updates > room.held ? 3 : 1);
  Workload work = combining(job, room, blocks, static_cast<double>(tile), static_cast<double>(updates),
                            10 * blocks * each * kBlockThreads);
  work.instructions += 30 * each;
  work.round_trips += each / 2;
  return Offer{
      "scatter by tiles", launch_us(problem.target, work), [=](Candidate& candidate) {
        KernelSource source = source_for(job, {}, room);
        source.constant("kTile", tile);
        define_size(source, "row_places", row_places);
        define_size(source, "row_items", row_items);
        source.include("scatter_tiles.cuh");
        const Dim tiles = ir::max(ir::ceil_div(element_count(job), tile), 1) * has_work(job);
        candidate.launches = {finish(source, tiles, [](KernelSource&) { return "Tile{p}.run()"; }, {kBlockThreads, 1})};
        candidate.launches[0].shared_bytes = room.bytes();
      }};
}

// ---- Buckets

// The settings of kernels/scatter_buckets.cuh.
struct Buckets {
  Items items;
  bool carries = true;
  int count = 1, run = 1;
  int each = 1;          // The items that a thread deals.
  int team = 1;          // The threads that read a pile.
  int entries_each = 1;  // That each of them puts into lists at once.
  bool packs = false;
  Room room;

  int dealt_bytes() const { return packs ? 4 : room.entry_bytes; }
  int chunk() const { return each * kBlockThreads; }
};

void describe_buckets(const Job& job, const Buckets& buckets, Candidate& candidate) {
  const Dim chunks = ir::ceil_div(item_count(job, buckets.items), buckets.chunk());
  const BufferId entries = add_scratch(candidate, chunks * buckets.chunk() * buckets.dealt_bytes());
  const BufferId piles = add_scratch(candidate, chunks * buckets.count * 4);
  for (const bool deals : {true, false}) {
    KernelSource source = source_for(job, buckets.items, buckets.room);
    source.constants({{"kRow", buckets.items.row},
                      {"kBuckets", buckets.count},
                      {"kRun", buckets.run},
                      {"kEach", buckets.each},
                      {"kTeam", buckets.team}});
    source.flag("kCarries", buckets.carries);
    source.flag("kPacks", buckets.packs);
    const bool has_lists = buckets.room.lists > 0;
    if (has_lists) {
      source.alias("Update", job.updates().type);
      source.constants({{"kLists", buckets.room.lists},
                        {"kLongest", buckets.room.longest},
                        {"kEntriesEach", buckets.entries_each},
                        {"kListsBytes", buckets.room.lists_bytes()}});
    }
    source.include(has_lists ? "scatter_lists.cuh" : "scatter_buckets.cuh");
    const auto call = [&](KernelSource&) {
      const std::string first = source.pointer(entries, DataType::kU8);
      const std::string both = str("p, (Dealt*){}, (Pile*){}", first, source.pointer(piles, DataType::kU8));
      return deals ? str("deal({})", both) : str("{}{{{{{}}}}}.run()", has_lists ? "Lists" : "Bucket", both);
    };
    candidate.launches.push_back(
        finish(source, deals ? chunks : buckets.count * has_work(job), call, {kBlockThreads, 1}));
    candidate.launches.back().shared_bytes =
        deals ? buckets.chunk() * buckets.dealt_bytes() + 4 * (buckets.count + 1) : buckets.room.bytes();
  }
}

std::optional<Buckets> choose_buckets(const Problem& problem, const Job& job, const Items& items, bool carries,
                                      bool in_lists) {
  const Target& target = problem.target;
  const int entry_bytes = 4 + 4 * (carries ? static_cast<int>(items.row) : 1);
  const int64_t count = problem.at(item_count(job, items)), places = problem.at(element_count(job));
  Buckets buckets{items, carries};
  if (carries) buckets.items.width = 1;
  // More buckets than SMs, if they would otherwise take turns with their cells.
  const int64_t cell_bytes = kCellBytes * std::min(places, kLeastSlotsForEachUpdate * count * items.row);
  const int64_t waves = ceil_div(cell_bytes, int64_t{target.sm_count} * target.shared_bytes_per_block * 3 / 4);
  buckets.count = target.sm_count * static_cast<int>(std::clamp<int64_t>(waves, 1, 4));
  const int64_t rows = ceil_div(places, items.row * buckets.count), entries = ceil_div(count, int64_t{buckets.count});
  const auto room_with = [&](int run) {
    return room_for(target, round_up(rows, int64_t{run}) * items.row, entries, entries * items.row, entry_bytes,
                    has_no_maximum(element_count(job)));
  };
  // A run is whole sectors, where that leaves each bucket enough of them to be shared out evenly.
  buckets.run = 32 / common_width(32, {items.row * byte_size(job.result().type)});
  while (buckets.run > 1 && rows < 16 * buckets.run) buckets.run /= 2;
  if (room_with(kSparseRun).censuses_each > 0 || room_with(buckets.run).censuses_each > 0) buckets.run = kSparseRun;
  buckets.room = room_with(buckets.run);
  const int most_each =
      std::min({8, 80 / entry_bytes, (target.shared_bytes_per_block - 4096) / kBlockThreads / entry_bytes});
  buckets.each =
      static_cast<int>(std::clamp<int64_t>(ceil_div(count, int64_t{target.sm_count} * kBlockThreads), 1, most_each));
  const int64_t chunks = std::max<int64_t>(ceil_div(count, int64_t{buckets.chunk()}), 1);
  buckets.team = static_cast<int>(std::clamp<int64_t>(kBlockThreads / chunks, 4, 32));
  if (!in_lists) {
    buckets.team = static_cast<int>(std::bit_floor<unsigned>(buckets.team));  // It lies within a warp.
    return buckets;
  }
  // Enough for nearly every pile.
  const double pile = static_cast<double>(buckets.chunk()) / buckets.count;
  const auto wanted = static_cast<int>(std::ceil((pile + 4 * std::sqrt(pile)) / buckets.team));
  buckets.entries_each = std::min({wanted, 112 / entry_bytes, 11});
  const int64_t most_rows = element_count(job).range().max / items.row / buckets.count + 2 * buckets.run;
  buckets.packs = !carries && most_rows < UINT32_MAX / buckets.chunk();
  const int64_t spare = element_count(job).is_constant() ? 0 : rows / 4;
  const std::optional<Room> room =
      room_for_lists(target, buckets.room, round_up(std::max<int64_t>(rows + spare, 1), buckets.run), entries);
  if (!room) return {};
  buckets.room = *room;
  return buckets;
}

Offer buckets_offer(const Problem& problem, const Job& job, const Buckets& buckets) {
  const Items& items = buckets.items;
  const bool carries = buckets.carries, has_lists = buckets.room.lists > 0;
  const auto count = static_cast<double>(problem.at(item_count(job, items)));
  const auto row = static_cast<double>(items.row);
  const double entry_bytes = count * buckets.dealt_bytes();
  const double update_bytes = count * row * byte_size(job.updates().type);
  const Workload dealing{.blocks = count / buckets.chunk(),
                         .threads = kBlockThreads,
                         .registers = 64,
                         .memory_bytes = 8 * count + entry_bytes + (carries ? update_bytes : 0),
                         .instructions = 50.0 + 50 * buckets.each,
                         .round_trips = 4};
  // A gathered sector costs twice what a streamed one does, and cells need two passes.
  const double found_bytes = entry_bytes + (carries ? 0 : (has_lists ? 2 : 4) * std::max(update_bytes, 32 * count));
  const double slots = static_cast<double>(problem.at(element_count(job))) / buckets.count;
  Workload collecting = combining(job, buckets.room, buckets.count, slots, count * row / buckets.count, found_bytes);
  if (has_lists) collecting.instructions = 150 + (count * (20 + 12 * row) / buckets.count + 40 * slots) / kBlockThreads;
  const std::string name = str("scatter by {}{}", has_lists ? "lists" : "buckets",
                               items.row == 1 ? "" : str(" of {} {}", carries ? "carried" : "named", items.row));
  return {name, launch_us(problem.target, dealing) + launch_us(problem.target, collecting),
          [job, buckets](Candidate& candidate) { describe_buckets(job, buckets, candidate); }};
}

}  // namespace

Offers totals_offers(const Problem& problem, const Job& job) {
  const auto is_narrow = [](const View& view) {
    return compute_type(view.type) == DataType::kF32 && !view.shape.empty() &&
           !needs_64_bits(ir::element_count(view.shape));
  };
  if (job.combine() == ir::Combine::kReplace || job.combine() == ir::Combine::kProduct || !is_narrow(job.updates()) ||
      !is_narrow(job.result()))
    return {};
  // Longer slices are cheaper to put in order.
  const Layout layout = layout_of(job.anchor);
  if (problem.at(layout.count(kSlice)) * layout.width > kLongestRow) return {};
  Offers offers;
  if (std::optional<Offer> tiles = tiles_offer(problem, job)) offers.push_back(std::move(*tiles));
  const Items rows = whole_rows(job);
  for (const bool in_lists : {true, false}) {
    for (const bool carries : {true, false}) {
      if ((carries ? rows.row > kLongestCarriedRow : rows.row <= 2) || (in_lists && job.combine() != ir::Combine::kSum))
        continue;
      if (const std::optional<Buckets> buckets = choose_buckets(problem, job, rows, carries, in_lists))
        offers.push_back(buckets_offer(problem, job, *buckets));
    }
  }
  return offers;
}

}  // namespace cam::cuda::scatter
