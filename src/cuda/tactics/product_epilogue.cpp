#include "cuda/tactics/product_epilogue.h"

#include <algorithm>
#include <numeric>

#include "cuda/codegen/expression.h"
#include "cuda/tactics/product_sources.h"

namespace cam::cuda {
namespace {

using lower::Expr;
using lower::Region;

constexpr int kSummaryColumns = 32;
constexpr int kLongestPeriod = 64;

bool is_moment(const Region& region, ExprId id) {
  return std::ranges::any_of(region.anchor->norms,
                             [&](const auto& norm) { return id == norm.mean || id == norm.scale; });
}

// The columns that share a summary's place. Fewer than kSummaryColumns share it with eight rows.
int summarised_columns(const Region& region, const lower::Store& store) {
  const int last_axis = static_cast<int>(region.axes.size()) - 1;
  for (const int columns : {4, 8}) {
    const Dim next = store.offset.with_variable(last_axis, columns);
    if (next != store.offset.with_variable(last_axis, 0)) return columns;
  }
  return kSummaryColumns;
}

// Loads that need no other expression, and so can be issued early.
struct EarlyLoads {
  std::vector<ExprId> columns, points;
};

EarlyLoads early_loads(const Problem& problem) {
  const Region& region = problem.region;
  const int last_axis = static_cast<int>(region.axes.size()) - 1;
  const std::vector<bool> by_row = varies_along(region, 0, last_axis);
  EarlyLoads loads;
  for (ExprId id = 0; id < static_cast<ExprId>(region.exprs.size()); ++id) {
    const Expr& expr = region.exprs[id];
    if (expr.kind != Expr::Kind::kLoad || is_moment(region, id) || !operands_of(region, id).empty()) continue;
    const bool by_column = !by_row[id] && problem.buffers[expr.buffer].is_constant();
    (by_column ? loads.columns : loads.points).push_back(id);
  }
  return loads;
}

// The fewest columns, a power of two, after which all of these loads repeat, as a rotation's tables do with each head.
int period_of(const Region& region, const std::vector<ExprId>& loads) {
  const int last_axis = static_cast<int>(region.axes.size()) - 1;
  for (int columns = 8; columns <= kLongestPeriod && !loads.empty(); columns *= 2) {
    const auto repeats = [&](ExprId id) {
      const Dim& index = region.exprs[id].index;
      return index.with_variable(last_axis, region.axis(last_axis) + columns) == index;
    };
    if (std::ranges::all_of(loads, repeats)) return columns;
  }
  return 0;
}

int instructions_of(const Expr& expr) {
  using ir::Scalar;
  if (expr.kind != Expr::Kind::kScalar) return expr.kind == Expr::Kind::kLoad ? 1 : 0;
  switch (expr.scalar) {
    case Scalar::kGelu:
    case Scalar::kGeluTanh: return 8;
    case Scalar::kSilu:
    case Scalar::kSigmoid:
    case Scalar::kHardSwish: return 4;
    case Scalar::kQuantize: return 2;
    default: return 1;
  }
}

class EpilogueWriter {
 public:
  EpilogueWriter(KernelSource& source, const Problem& problem, const Product& product, int lane)
      : source_(source),
        region_(problem.region),
        product_(product),
        lane_(lane),
        width_(product.n.known_multiple() % lane == 0 ? lane : 1),
        batch_(source.variable("batch", product.batch)),
        m_(source.variable("m", product.m)),
        n_(width_ * source.variable("chunk", ir::floor_div(product.n, width_))),
        loads_(early_loads(problem)) {
    Emitter emitter = emitter_at("");
    const auto is_scattered = [&](ExprId id) {
      return width_ == 1 || emitter.run_length(region_.exprs[id].index) != lane;
    };
    std::erase_if(loads_.columns, is_scattered);
    std::erase_if(loads_.points, is_scattered);
  }

  void write() {
    write_inputs("ColumnInputs", "column_inputs(const Params& p, int batch, int n)", loads_.columns, false);
    write_inputs("PointInputs", "point_inputs(const Params& p, int batch, int m, int n)", loads_.points, true);
    write_row_inputs();
    write_finish();
  }

 private:
  Emitter emitter_at(std::string valid) {
    std::vector<Dim> axes = result_axes(product_, batch_, m_, n_);
    const int last_axis = static_cast<int>(axes.size()) - 1;
    return {source_, region_, {.axes = std::move(axes), .axis = last_axis, .width = width_, .valid = std::move(valid)}};
  }

  std::string offset_of(const Dim& offset) {
    const std::vector<Dim> axes = result_axes(product_, batch_, m_, n_);
    return source_.index(offset.substitute([&](const ir::Atom& atom) -> std::optional<Dim> {
      if (atom.kind != ir::Atom::Kind::kVariable) return {};
      return axes[atom.variable];
    }));
  }

  // Coordinates are clamped rather than tested, so that the loads are free of branches.
  void clamp_row() { source_.line("m = scalar::min<int>(m, {});", source_.index(product_.m - 1)); }

  void write_inputs(std::string_view type, std::string_view signature, const std::vector<ExprId>& ids, bool has_row) {
    source_.line("struct {} {{", type);
    for (const ExprId id : ids) source_.line("Packed<{}, kLane> v{};", type_name(region_.exprs[id].type), id);
    source_.line("}};");
    source_.line("CAM_DEVICE {} {} {{", type, signature);
    source_.line("{} inputs;", type);
    if (!ids.empty()) {
      if (has_row) clamp_row();
      source_.line("const int chunk = (u32)scalar::min<int>(n, {}) / kLane;", source_.index(product_.n - lane_));
    }
    for (const ExprId id : ids) {
      const Expr& load = region_.exprs[id];
      source_.line("inputs.v{} = load_packed<kLane>({} + {});", id, source_.pointer(load.buffer, load.type),
                   offset_of(load.index));
    }
    source_.line("return inputs;");
    source_.line("}}");
  }

  void write_row_inputs() {
    const std::vector<lower::FoldedNorm>& norms = region_.anchor->norms;
    source_.line("struct RowLoads {{");
    for (size_t i = 0; i < norms.size(); ++i)
      source_.line("RowSummaries<{}> v{};", norms[i].columns / kSummaryColumns, i);
    source_.line("}};");
    source_.line("struct RowInputs {{");
    for (size_t i = 0; i < norms.size(); ++i) source_.line("Moments v{};", i);
    source_.line("}};");

    source_.line("CAM_DEVICE RowLoads row_loads(const Params& p, int m) {{");
    source_.line("RowLoads loads;");
    clamp_row();
    for (size_t i = 0; i < norms.size(); ++i) {
      const Expr& load = region_.exprs[norms[i].scale];
      source_.line("loads.v{}.load({} + {});", i, source_.pointer(load.buffer, DataType::kF32), offset_of(load.index));
    }
    source_.line("return loads;");
    source_.line("}}");

    source_.line("CAM_DEVICE RowInputs row_inputs(const RowLoads& loads) {{");
    source_.line("RowInputs inputs;");
    for (size_t i = 0; i < norms.size(); ++i) {
      source_.line("inputs.v{0} = loads.v{0}.combine<{1}>({2});", i, norms[i].centred,
                   real_literal(DataType::kF32, norms[i].epsilon));
    }
    source_.line("return inputs;");
    source_.line("}}");
  }

  // Opens the loop over a chunk's evaluations, each of which has its m, n and row.
  void open_columns() {
    source_.line("CAM_UNROLL");
    source_.line("for (int first = 0; first < kLane; first += {}) {{", width_);
    source_.line("const int m = own_m, n = first_n + first, chunk = (u32)n / {};", width_);
    source_.line("const RowInputs& row = own_row;");
  }

  // Single elements are stored far sooner if a warp's are neighbours. So a thread trades its eight columns of one row
  // for one column of eight rows.
  void open_rows() {
    source_.line("transpose_among_lanes<8, 4>(sums);");
    source_.line("CAM_UNROLL");
    source_.line("for (int first = 0; first < 8; ++first) {{");
    source_.line("const int m = shuffle(own_m, 4 * first), n = first_n + thread_index() % 32 / 4, chunk = n;");
    source_.line("RowInputs row;");
    for (size_t i = 0; i < region_.anchor->norms.size(); ++i)
      source_.line("row.v{0} = shuffle(own_row.v{0}, 4 * first);", i);
  }

  void write_summary(Emitter& emitter, const lower::Store& store) {
    const std::string values = join(emitter.value(store.value));
    const std::string place = str("{} + {}", source_.pointer(store.buffer, store.type), offset_of(store.offset));
    if (const int columns = summarised_columns(region_, store); columns < kSummaryColumns) {
      source_.line("store_packet_summaries<{}>({}, {}, inside, {{{}}});", columns, place, product_.n.value() / columns,
                   values);
      return;
    }
    source_.line("summariser.add({}, inside, {{{}}});", place, values);
  }

  void write_finish() {
    source_.line("template <class Summariser = ChunkSummariser>");
    source_.line(
        "CAM_DEVICE void finish_chunk(const Params& p, int batch, int own_m, int first_n, Chunk sums, "
        "const ColumnInputs& columns, const RowInputs& own_row, const PointInputs& points, "
        "Summariser&& summariser = {{}}) {{");
    width_ == 1 && lane_ == 8 ? open_rows() : open_columns();
    source_.line("const bool inside = m < {} && n < {};", source_.index(product_.m), source_.index(product_.n));
    Emitter emitter = emitter_at("inside");
    emitter.define_anchor(lanes_of("(sums.at + first)", width_));
    for (ExprId id = 0; id < std::ssize(region_.exprs); ++id) {
      if (region_.exprs[id].kind == Expr::Kind::kAnchor && region_.exprs[id].integer == 1)
        emitter.define(id, lanes_of("(sums.at + kLane + first)", width_));
    }
    for (const ExprId id : loads_.columns) emitter.define(id, lanes_of(str("columns.v{}", id), width_));
    for (const ExprId id : loads_.points) emitter.define(id, lanes_of(str("points.v{}", id), width_));
    for (size_t i = 0; i < region_.anchor->norms.size(); ++i) {
      const lower::FoldedNorm& norm = region_.anchor->norms[i];
      if (norm.mean != lower::kNoExpr) emitter.define(norm.mean, Lanes(width_, str("row.v{}.mean", i)));
      emitter.define(norm.scale, Lanes(width_, str("row.v{}.scale", i)));
    }
    for (const lower::Store& store : region_.stores) emitter.value(store.value);
    for (int i = 0; i < static_cast<int>(region_.stores.size()); ++i) {
      const lower::Store& store = region_.stores[i];
      i == region_.anchor->summary_store ? write_summary(emitter, store) : emitter.store(store);
    }
    source_.line("}}");
    source_.line("}}");
  }

  KernelSource& source_;
  const Region& region_;
  const Product& product_;
  int lane_;
  int width_;  // Of one evaluation: the lane, or 1 if the last chunk of a row may be partial.
  Dim batch_, m_, n_;
  EarlyLoads loads_;
};

}  // namespace

EpilogueCost epilogue_cost(const Problem& problem) {
  const Region& region = problem.region;
  const EarlyLoads loads = early_loads(problem);
  EpilogueCost cost{.point_period = period_of(region, loads.points)};
  for (const Expr& expr : region.exprs) cost.instructions += instructions_of(expr);
  for (const ExprId id : loads.columns) cost.column_bytes += byte_size(region.exprs[id].type);
  for (const ExprId id : loads.points) cost.loaded_bytes += byte_size(region.exprs[id].type);
  for (int i = 0; i < static_cast<int>(region.stores.size()); ++i) {
    const bool is_summary = i == region.anchor->summary_store;
    cost.instructions += is_summary ? 4 : 1;
    cost.stored_bytes += is_summary ? 0 : byte_size(region.stores[i].type);
  }
  return cost;
}

int summary_registers(const lower::FoldedNorm& norm) {
  constexpr int kLoadedByQuad = 8;  // Summaries of two floats, in one load of each thread.
  return 4 * static_cast<int>(ceil_div(norm.columns / kSummaryColumns, kLoadedByQuad));
}

int widest_lane(const Product& product, int limit) {
  return std::max(2, static_cast<int>(std::gcd<int64_t>(product.n.known_multiple(), limit)));
}

void write_epilogue(KernelSource& source, const Problem& problem, const Product& product, int lane) {
  source.include("product_epilogue.cuh");
  source.line("using In = {};", factor_type_name(product.type));
  source.alias("Sum", is_float(product.type) ? DataType::kF32 : DataType::kI32);
  source.constant("kLane", lane);
  source.constant("kProducts", product.products());
  source.line("using Chunk = Vector<Sum, kProducts * kLane>;");
  EpilogueWriter(source, problem, product, lane).write();
  if (has_gaps(problem.region)) write_gap_readers(source, product);
}

}  // namespace cam::cuda
