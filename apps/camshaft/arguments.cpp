#include "arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>

#include "camshaft/camshaft.h"
#include "commands.h"

namespace cli {
namespace {

enum class Form {
  kValue,       // --flag VALUE
  kOn,          // --flag
  kOff,         // --no-flag
  kEntry,       // --flag NAME=VALUE
  kPerProfile,  // --flag VALUE, once for each profile
};

struct Flag {
  const char* flag;
  const char* key;
  Form form;
  const char* value_name;
  const char* help;
};

constexpr Flag kDeviceFlags[] = {
    {"--device", "device", Form::kValue, "auto|cpu|cuda[:N]", "Where to run; auto takes a GPU if there is one"},
    {"--threads", "threads", Form::kValue, "N", "Threads for the CPU and for compiling; all cores by default"},
    {"--seed", "seed", Form::kValue, "N", "Make random operators repeat"},
    {"--strict", "strict", Form::kOn, "", "Refuse a plan that would have to be specialised again"},
    {"--allow-placeholder", "allow-placeholder", Form::kOn, "", "Run a plan whose 8-bit scales are invented"},
    {"--target", "target", Form::kValue, "sm_80,sm_90", "The GPUs to compile or check for, which need not be present"},
    {"--timing-cache", "timing-cache", Form::kValue, "FILE", "Take kernel timings from this file, and add new ones"},
};

constexpr Flag kBuildFlags[] = {
    {"--precision", "precision", Form::kValue, "fp32|fp16|bf16|int8|fp8", "The lowest precision allowed"},
    {"--no-tf32", "tf32", Form::kOff, "", "Keep FP32 products from using TF32"},
    {"--min-shapes", "min-shapes", Form::kPerProfile, "SPEC", "The smallest shapes, as a:1x3x8x8,b:1x8"},
    {"--opt-shapes", "opt-shapes", Form::kPerProfile, "SPEC", "The shapes to tune for"},
    {"--max-shapes", "max-shapes", Form::kPerProfile, "SPEC", "The largest shapes. Repeat the three for more profiles"},
    {"--max-batch", "max-batch", Form::kValue, "N", "Batch 1 to N on the leading axis, tuned for N"},
    {"--target-driver", "target-driver", Form::kValue, "12.6",
     "The CUDA version of the driver where the plan will run"},
    {"--optimization-level", "optimization-level", Form::kValue, "0..5", "Trade build time for speed; 3 by default"},
    {"--node-precision", "node-precision", Form::kEntry, "NODE=fp32|fp16|bf16", "Pin ONNX nodes; * matches any text"},
    {"--io-type", "io-type", Form::kEntry, "NAME=TYPE", "Change an input's or output's type; * matches any text"},
    {"--io-name", "io-name", Form::kEntry, "NAME=NEW", "Give an input or output another name in the plan"},
    {"--weights", "weights", Form::kValue, "int4|int8", "Round the weights of products, which then stay that narrow"},
    {"--state", "state", Form::kValue, "IN=OUT", "Keep outputs in the context for the next run; * matches any text"},
    {"--extra-input", "extra-input", Form::kValue, "TENSOR", "Feed an input that has a default, or any ONNX tensor"},
    {"--extra-output", "extra-output", Form::kValue, "TENSOR", "Add an ONNX tensor to the outputs"},
    {"--drop-output", "drop-output", Form::kValue, "NAME", "Leave an output out"},
    {"--calibration", "calibration", Form::kValue, "DIR|FILE",
     "Sample inputs (.npy, pictures), or a calibration cache"},
    {"--calibration-method", "calibration-method", Form::kValue, "channels|entropy|minmax|percentile",
     "How ranges are chosen"},
    {"--calibration-cache", "calibration-cache", Form::kValue, "FILE", "Read ranges from this file, or else write it"},
    {"--max-error", "max-error", Form::kValue, "E", "With samples: widen the fewest layers that meet this error"},
    {"--refit", "refit", Form::kOn, "", "Let the plan's weights be replaced later"},
    {"--refit-weight", "refit-weight", Form::kValue, "NAME", "The same, for this weight; * matches any text"},
    {"--strip-weights", "strip-weights", Form::kOn, "", "Leave those weights out of the plan"},
    {"--workspace-limit", "workspace-limit", Form::kValue, "BYTES", "The most scratch memory for one GPU kernel"},
    {"--metadata", "metadata", Form::kEntry, "KEY=TEXT", "Record a key of your own in the plan"},
};

constexpr Flag kPictureFlags[] = {
    {"--scale", "picture-scale", Form::kValue, "S",
     "A float input gets (pixel * scale - mean) / std; 1/255 by default"},
    {"--mean", "picture-mean", Form::kValue, "M[,M,M]", "0 by default"},
    {"--std", "picture-std", Form::kValue, "S[,S,S]", "1 by default"},
    {"--bgr", "picture-bgr", Form::kOn, "", "The model takes blue, green, red"},
    {"--fit", "picture-fit", Form::kValue, "stretch|crop|letterbox", "How a picture of another size is fitted"},
};

constexpr Flag kVerifyFlags[] = {
    {"--tolerance", "tolerance", Form::kValue, "E", "The relative error that counts as a divergence"},
};

Setting setting_of(const Flag& flag, const std::string& value, size_t occurrence) {
  if (flag.form == Form::kPerProfile) return {flag.flag, flag.key, std::to_string(occurrence), value};
  if (flag.form != Form::kEntry) return {flag.flag, flag.key, {}, value};
  // A node's name may hold '=', and so may a metadata value.
  const size_t equals = flag.key == std::string_view("metadata") ? value.find('=') : value.rfind('=');
  if (equals == std::string::npos) throw UsageError(std::string(flag.flag) + " takes " + flag.value_name);
  return {flag.flag, flag.key, value.substr(0, equals), value.substr(equals + 1)};
}

void add_flags(CLI::App& app, Arguments& arguments, std::span<const Flag> flags, const std::string& group) {
  const bool is_for_building = flags.data() == std::data(kBuildFlags);
  for (const Flag& flag : flags) {
    const auto take = [&arguments, &flag, is_for_building](const std::vector<std::string>& values) {
      for (size_t i = 0; i < values.size(); ++i) arguments.settings.push_back(setting_of(flag, values[i], i));
      if (is_for_building) arguments.build_flags.emplace_back(flag.flag);
    };
    const auto take_switch = [take, &flag] { take({flag.form == Form::kOn ? "true" : "false"}); };
    if (flag.form == Form::kOn || flag.form == Form::kOff) {
      app.add_flag_callback(flag.flag, take_switch, flag.help)->group(group);
    } else {
      auto* option = app.add_option_function<std::vector<std::string>>(flag.flag, take, flag.help);
      option->allow_extra_args(false)->option_text(flag.value_name)->group(group);
    }
  }
}

class Grammar {
 public:
  explicit Grammar(Arguments& arguments)
      : arguments_(arguments),
        app_("Compiles ONNX models into plans, and runs them on NVIDIA GPUs or the CPU.", "camshaft") {
    app_.set_version_flag("--version", std::string("camshaft ") + camshaft_version());
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(44);
    add_build();
    add_refit();
    add_run();
    add_bench();
    add_inspect();
    add_json(add_command("check", check, "PLAN|MODEL", "Say whether it runs here or on a --target, and why"));
    add_verify();
    add_serve();
  }

  CLI::App& app() { return app_; }

 private:
  CLI::App& add_command(const char* name, int (*command)(const Arguments&), const char* file, const char* help) {
    CLI::App& app = *app_.add_subcommand(name, help);
    app.callback([this, command] { arguments_.command = command; });
    if (file != nullptr) app.add_option("file", arguments_.file, file)->option_text(" ")->required();
    app.add_flag("-v,--verbose", arguments_.verbose, "Say what is being done, and how long it takes");
    app.add_flag("-q,--quiet", arguments_.quiet, "Print no progress and no notices");
    add_flags(app, arguments_, kDeviceFlags, "Device options");
    if (command == refit) return app;  // It builds nothing, and reads no input.
    add_flags(app, arguments_, kBuildFlags, "Build options, for a MODEL");
    add_flags(app, arguments_, kPictureFlags, "Picture options");
    return app;
  }

  void add_json(CLI::App& app) { app.add_flag("--json", arguments_.json, "Print the result as JSON"); }

  void add_inputs(CLI::App& app) {
    app.add_option("inputs", arguments_.input_files, ".npy files or pictures, in the model's order")
        ->option_text("...");
    app.add_option("-i,--input", arguments_.named_inputs, "An input by name")
        ->allow_extra_args(false)
        ->option_text("NAME=FILE");
  }

  void add_build() {
    CLI::App& app = add_command("build", build, "MODEL.onnx", "Compile a model into a plan");
    app.add_option("-o,--output", arguments_.output, "The plan to write")->option_text("PLAN")->required();
  }

  void add_refit() {
    CLI::App& app = add_command("refit", refit, "PLAN MODEL.onnx", "Give a plan the weights of another model");
    app.add_option("model", arguments_.other_file, "The model that holds the weights")->option_text(" ")->required();
    app.add_option("-o,--output", arguments_.output, "The plan to write")->option_text("PLAN")->required();
  }

  void add_run() {
    CLI::App& app = add_command("run", run, "PLAN|MODEL", "Run on input files");
    add_inputs(app);
    app.add_option("-o,--output", arguments_.output, "Write DIR/output_K.npy instead of a summary")->option_text("DIR");
  }

  void add_bench() {
    CLI::App& app = add_command("bench", bench, "PLAN|MODEL", "Measure latency and throughput");
    app.get_option("file")->required(false);
    app.add_option("--report", arguments_.report,
                   "Check and time each kind of kernel on this GPU, and write it to FILE")
        ->expected(0, 1)
        ->default_str("camshaft-report.json")
        ->excludes("file")
        ->option_text("[FILE]");
    add_inputs(app);
    add_json(app);
    app.add_option("--shapes", arguments_.shapes, "The shapes to run; the plan's opt shapes by default")
        ->option_text("SPEC");
    app.add_flag("--profile", arguments_.profile, "Time each kernel");
    app.add_flag("--batch-sweep", arguments_.batch_sweep, "Measure a range of batch sizes");
    app.add_option("--batches", arguments_.batches, "The sizes to sweep; powers of two by default")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(1, 1 << 20))
        ->option_text("N,N,...");
    app.add_option("--iterations", arguments_.iterations, "Time exactly this many runs")
        ->check(CLI::Range(1, 100'000'000))
        ->option_text("N");
    app.add_option("--duration", arguments_.seconds, "Time runs for about this long; 1 by default")
        ->check(CLI::Range(0.0, 86400.0))
        ->option_text("SECONDS");
    app.add_option("--warmup", arguments_.warmup_seconds, "Run for this long first; 0.2 by default")
        ->check(CLI::Range(0.0, 86400.0))
        ->option_text("SECONDS");
  }

  void add_inspect() {
    CLI::App& app = add_command("inspect", inspect, "PLAN|MODEL", "Show inputs, outputs, size, memory and kernels");
    add_json(app);
    app.add_option("--html", arguments_.html, "Write a page with the fused graph and its times")->option_text("FILE");
    auto* diff = app.add_flag("--diff", arguments_.diff, "Say why two plans differ: --diff A B");
    diff->needs(
        app.add_option("other", arguments_.other_file, "The second plan of --diff")->option_text(" ")->needs(diff));
  }

  void add_verify() {
    CLI::App& app =
        add_command("verify", verify, "MODEL.onnx", "Compare a build with the FP32 reference, node by node");
    add_inputs(app);
    add_json(app);
    add_flags(app, arguments_, kVerifyFlags, "Options");
  }

  void add_serve() {
    CLI::App& app = add_command("serve", serve_models, nullptr, "Serve models over HTTP, on the KServe v2 protocol");
    ServeArguments& serve = arguments_.serve;
    const auto add_count = [&](const char* flag, int& value, int least, int most, const char* help) {
      app.add_option(flag, value, help)->check(CLI::Range(least, most))->option_text("N");
    };
    app.add_option("files", serve.files, "PLAN|MODEL, each named after its file")->option_text("...")->required();
    app.add_option("--host", serve.host, "The address to listen on; 127.0.0.1 by default")->option_text("H");
    add_count("--port", serve.port, 0, 65535, "8000 by default; 0 takes any that is free");
    app.add_option_function<std::string>(
           "--token-file", [&serve](const std::string& path) { serve.token_file = path; },
           "Require this bearer token; or set CAMSHAFT_SERVE_TOKEN")
        ->option_text("FILE");
    app.add_option("--batching", serve.batching, "auto merges requests if their rows are shown to be independent")
        ->check(CLI::IsMember({"auto", "always", "never"}))
        ->option_text("auto|always|never");
    app.add_option("--max-delay-ms", serve.max_delay_ms, "How long a request waits for company; adapts by default")
        ->check(CLI::Range(0.0, 60000.0))
        ->option_text("MS");
    add_count("--max-queue", serve.max_queue, 1, 1 << 20, "Unanswered requests a model; 256 by default");
    add_count("--workers", serve.workers, 1, 64, "Batches in flight a model; 2 on a GPU, else 1");
    add_count("--max-body-mb", serve.max_body_mb, 1, 1 << 16, "The largest request, in MiB; 64 by default");
    add_count("--max-connections", serve.max_connections, 1, 1 << 20, "1024 by default");
    app.add_option("--timeout", serve.timeout_seconds, "For a client to send or receive one message; 30 by default")
        ->check(CLI::Range(0.01, 86400.0))
        ->option_text("SECONDS");
  }

  Arguments& arguments_;
  CLI::App app_;
};

}  // namespace

bool Arguments::has_setting(const std::string& key) const {
  return std::ranges::count(settings, key, &Setting::key) > 0;
}

std::optional<Arguments> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  Grammar grammar(arguments);
  try {
    grammar.app().parse(count, words);
  } catch (const CLI::Success& request) {
    grammar.app().exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> given = grammar.app().get_subcommands();
    const std::string command = given.empty() ? "" : given[0]->get_name() + " ";
    throw UsageError(std::string(error.what()) + "; see `camshaft " + command + "--help`");
  }
  if (arguments.command == nullptr) {
    std::cerr << grammar.app().help();
    throw UsageError("give a command");
  }
  return arguments;
}

}  // namespace cli
