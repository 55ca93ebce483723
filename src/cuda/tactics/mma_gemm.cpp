// The source of the mma.sync product: where each element of its factors is, and the kernel's constants.
#include <algorithm>

#include "cuda/codegen/used_rows.h"
#include "cuda/tactics/mma_config.h"
#include "cuda/tactics/product_sources.h"
#include "cuda/tactics/tma_operands.h"

namespace cam::cuda {
namespace {

// Nothing for a convolution's input.
std::optional<Dim> row_pitch(const Factors& f, bool is_a) {
  if (f.conv) return is_a ? std::nullopt : std::optional(f.k);
  const lower::View& view = is_a ? f.a : f.b;
  return view.strides[view.strides.size() - (is_a || f.transpose_b ? 2 : 1)];
}

// The address is meaningless where the element is outside.
void write_source(KernelSource& source, const Product& product, const Factors& f, const MmaConfig& c, bool is_a,
                  const Copying& copying) {
  const lower::View& view = is_a ? f.a : f.b;
  const Dim& rows = is_a ? product.m : product.n;
  const Dim batch = source.variable("batch", product.batch);
  const Dim row = source.variable("row", rows);
  // A matrix's rows are evenly spaced, so the way down to a lower one can be added to a finished address.
  const std::optional<Dim> pitch = row_pitch(f, is_a);
  const Dim k = source.variable("k", f.k);
  constexpr std::string_view kReadings[] = {"kAlongK", "kTransposed", "kScattered"};
  source.line("using {0} = Operand<kTile{1}, {2}, Reading::{3}, {4}>;", is_a ? 'A' : 'B', is_a ? 'M' : 'N',
              copying.bytes, kReadings[static_cast<int>(copying.reading)], !is_a);
  source.line("static CAM_DEVICE Source {}(const Params& p, int batch, int row, int lower, int k{}) {{",
              is_a ? 'a' : 'b', is_a ? "" : ", bool is_twin");
  source.line("bool inside = true;");
  if (rows.known_multiple() % (is_a ? c.tile_m : c.columns(product)) != 0)
    source.line("inside &= row + lower < {};", source.index(rows));
  if (f.k.known_multiple() % (c.step_bytes / byte_size(view.type)) != 0) source.line("inside &= k < depth(p);");
  if (!pitch) source.line("row += lower;");
  const Dim offset = write_element(source, product, f, is_a, batch, row, k);
  const auto address = [&](const lower::View& of) {
    return str("{} + {}", source.pointer(of.buffer, of.type), source.index(offset - view.offset + of.offset));
  };
  const std::string start =
      !is_a && f.twin ? str("(is_twin ? {} : {})", address(*f.twin), address(view)) : address(view);
  source.line("return {{{} + i64{{lower}} * {}, inside}};", start, source.index(pitch.value_or(0)));
  source.line("}}");
}

void write_terms(KernelSource& source, const lower::Anchor& anchor, const Product& product, const MmaConfig& c) {
  source.include("mma_operand.cuh");
  for (size_t term = 0; term < product.terms.size(); ++term) {
    const Factors& f = product.terms[term];
    source.line("struct Term{} {{", term);
    source.line("static constexpr bool kIsFirst = {};", term == 0);
    source.line("static CAM_DEVICE int depth(const Params& p) {{ return {}; }}", source.index(f.k));
    write_source(source, product, f, c, true, a_copying(f));
    write_source(source, product, f, c, false, b_copying(anchor, f));
    source.line("}};");
  }
  source.line("template <class F>");
  source.line("CAM_DEVICE void for_each_term(F f) {{");
  for (size_t term = 0; term < product.terms.size(); ++term) source.line("f(Term{}{{}});", term);
  source.line("}}");
}

// The fewest bands, dividing the column tiles, whose part of B stays in L2 while all the rows pass.
int64_t band_count(const Problem& problem, const Product& product, const MmaConfig& c) {
  // A persistent block stops at the first tile whose rows are unused.
  if (!product.n.is_constant() || (c.persistent && problem.region.used_rows)) return 1;
  const int64_t tiles = ceil_div(product.n.value(), c.columns(product));
  const int64_t bytes = tiles * c.tile_n * problem.at(product.terms[0].k) * byte_size(product.type);
  int64_t best = 1;
  for (int64_t bands = 2; bands <= tiles / 4 && bytes / best > problem.target.l2_bytes / 3; ++bands) {
    if (tiles % bands == 0) best = bands;
  }
  return best;
}

std::string family_of(const MmaConfig& c) { return c.persistent ? "persistent_gemm" : "mma_gemm"; }

Launch emit(const Problem& problem, const Product& product, const MmaConfig& c) {
  const int64_t bands = band_count(problem, product, c);
  KernelSource source;
  source.add_divisor("row_tiles", ir::ceil_div(product.m, c.tile_m));
  source.add_divisor("band_tiles", ir::floor_div(ir::ceil_div(product.n, c.columns(product)), bands));
  source.constants({{"kTileM", c.tile_m},
                    {"kTileN", c.tile_n},
                    {"kWarpsM", c.warps_m},
                    {"kWarpsN", c.warps_n},
                    {"kThreads", c.threads()},
                    {"kStepBytes", c.step_bytes},
                    {"kStages", c.stages},
                    {"kBands", bands}});
  source.flag("kInputsAhead", c.inputs_ahead);
  if (c.split > 1) {
    source.add_divisor("splits", split_count(product, c));
    source.add_pointer("partials", scratch_buffer(0), DataType::kU8);
    source.line("#define CAM_SPLITS");
    source.line("CAM_DEVICE u32* counters(const Params& p) {{ return {}; }}", source.counters());
  }
  write_epilogue(source, problem, product, c.lane);
  if (c.by_tma) {
    const std::vector<TmaTerm> terms = terms_for_mma(problem, product);
    source.line("#define CAM_TMA_STEPS {}", step_count(terms, product.type, c.step_bytes));
    write_tma_loads(source, product, terms, {c.tile_m, c.tile_n, c.step_bytes, c.lane});
  } else {
    write_terms(source, *problem.region.anchor, product, c);
  }
  define_used_rows(source, problem.region, problem.buffers);
  const Dim blocks = tile_count(product, c) * split_count(product, c);
  if (c.persistent) source.add_int32("tiles", blocks);
  source.include(family_of(c) + ".cuh");
  source.line("CAM_KERNEL(kThreads, {}) {}(CAM_PARAMS Params p) {{ run_product(p); }}", c.blocks_per_sm, family_of(c));

  Launch launch = source.finish(family_of(c));
  launch.grid[0] = c.persistent ? ir::min(blocks, problem.target.sm_count) : blocks;
  launch.threads = c.threads();
  launch.shared_bytes = c.stages * c.stage_bytes() + c.barrier_bytes();
  return launch;
}

}  // namespace

Offers offer_mma_gemm(const Problem& problem) {
  const std::optional<Product> product = as_product(problem.region, problem.target, problem.allow_tf32);
  if (!product) return {};
  // One output channel a group would fill a sixteenth of the narrowest tile.
  if (product->is_conv() && !product->batch.is(1) && problem.at(product->n) < 4) return {};

  std::vector<MmaConfig> configs = mma_configs(problem, *product);
  std::ranges::stable_sort(configs, {}, &MmaConfig::estimate_us);
  configs.resize(std::min<size_t>(configs.size(), problem.wanted));
  Offers offers;
  for (const MmaConfig& c : configs) {
    offers.push_back({family_of(c) + " " + name_of(c), c.estimate_us, [&problem, product, c](Candidate& candidate) {
                        candidate.precision = precision_name(product->type);
                        candidate.launches = {emit(problem, *product, c)};
                        if (c.split > 1) candidate.scratch_bytes = {partial_sum_bytes(*product, c)};
                      }});
  }
  return offers;
}

}  // namespace cam::cuda
