#include "compile/compile.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/disk_cache.h"
#include "base/hash.h"
#include "compile/plans.h"
#include "compile/release.h"
#include "cuda/backend.h"
#include "cuda/compiler/nvrtc.h"
#include "passes/spectra.h"
#include "plan/validity.h"

namespace cam::compile {
namespace {

constexpr int64_t kTimingLimitBytes = 64 << 20;
constexpr int64_t kProgramLimitBytes = 1 << 30;

// Lets one build at a time update a file. The folder is locked because the file itself is replaced. Where locks do not
// work, an update may be lost, which costs a later build some timing.
class FolderLock {
 public:
  explicit FolderLock(const std::string& file)
      : descriptor_(open((file.substr(0, file.rfind('/') + 1) + ".").c_str(), O_RDONLY | O_CLOEXEC)) {
    constexpr int kTries = 500;
    for (int i = 0; i < kTries && flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++i)
      usleep(10'000);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

cuda::TimingCache read_timing_file(const std::string& path, const Log& log) {
  if (access(path.c_str(), F_OK) != 0) return {};
  try {
    return cuda::TimingCache::parse(map_file(path).text(), path, log);
  } catch (const Error& error) {
    log.write(Severity::kWarning, "the timing cache is ignored: {}", error.what());
    return {};
  }
}

// What other builds have added meanwhile is kept. So is a file that cannot be read, whatever it may be: a model behind
// a mistyped flag, a later format, or hours of timings with a merge conflict in them.
void update_timing_file(const std::string& path, const cuda::TimingCache& timings, const Log& log) {
  const FolderLock lock(path);
  bool is_readable = true;
  const cuda::TimingCache old = read_timing_file(path, {[&](Severity, const std::string&) { is_readable = false; }});
  cuda::TimingCache merged = old;
  merged.merge(timings);
  if (old.size() > 0 && merged == old) return;
  const std::string bytes = merged.serialise();
  try {
    if (!is_readable) {
      fail(ErrorKind::kFile,
           "'{}' is damaged, holds something else, or is of a later format; delete it, or name another file", path);
    }
    if (std::ssize(bytes) > kTimingLimitBytes) fail(ErrorKind::kFile, "'{}' is full; delete it to start afresh", path);
    write_file_atomically(path, {bytes});
  } catch (const Error& error) {
    log.write(Severity::kWarning, "the timing cache was not saved: {}", error.what());
  }
}

cuda::TimingCache given_timings(const Options& options, const std::vector<std::string>& targets) {
  cuda::TimingCache timings;
  if (!options.timing_cache_path.empty()) timings = read_timing_file(options.timing_cache_path, options.log);
  for (const std::string& bytes : options.timing_cache_bytes) {
    timings.merge(cuda::TimingCache::parse(bytes, "that was given", options.log));
  }
  std::vector<std::string> timed;
  for (const cuda::TimedGpu& gpu : timings.gpus()) timed.push_back(str("sm_{}", gpu.architecture));
  if (!timed.empty() && std::ranges::find_first_of(timed, targets) == timed.end()) {
    options.log.write(Severity::kWarning, "the timing cache was made on another GPU ({}), so it does not help with {}",
                      join(timed), join(targets));
  }
  return timings;
}

std::string compile_for_gpu(const plan::Plan& plan, const std::string& name, const Options& options,
                            const OpenDevice& device, cuda::TimingCache& timings) {
  bool is_present = device.is_gpu() && device->info().target == name;
  if (const std::string obstacle = is_present ? why_no_compiler(device) : ""; !obstacle.empty()) {
    if (options.targets.empty()) fail(ErrorKind::kDevice, "no plan for {} can be built here: {}", name, obstacle);
    options.log.write(Severity::kWarning, "the plan will not run on this machine, and is not timed: {}", obstacle);
    is_present = false;
  }
  // TF32 has no more digits than FP16, so it would undo keeping a spectrum wide.
  const bool allow_tf32 = options.allow_tf32 && !passes::has_wide_spectrum(*plan.graph);
  const lower::CompileOptions compile_options{.optimization_level = options.optimization_level,
                                              .allow_tf32 = allow_tf32,
                                              .threads = options.threads,
                                              .workspace_limit = options.workspace_limit,
                                              .log = options.log};
  cuda::Target target = is_present ? cuda::target_of(*device.device) : cuda::target_for(name);
  target.driver_version = options.target_driver;
  return cuda::compile(*plan.graph, target, compile_options, timings, is_present ? device.device.get() : nullptr);
}

std::string program_key(const plan::Plan& plan, const OpenDevice& gpu) {
  Options recorded;
  restore_compile_options(recorded, plan.options);
  const lower::DeviceInfo& info = gpu->info();
  return str("{} {} {} {} {} {} {} {}", binary_identity(), content_digest(plan), recorded.allow_tf32,
             recorded.optimization_level, recorded.workspace_limit, info.target, info.units, info.driver_version);
}

}  // namespace

Compiled compile_targets(const plan::Plan& plan, const std::vector<std::string>& targets, const Options& options,
                         const OpenDevice& device) {
  const bool is_given = !options.timing_cache_path.empty() || !options.timing_cache_bytes.empty();
  const DiskCache kept("timings", kTimingLimitBytes);
  const std::string key = str("{} {} {} {}", binary_identity(), digest(plan.portable.structure.text()),
                              options.allow_tf32, options.optimization_level);
  cuda::TimingCache timings =
      is_given ? given_timings(options, targets) : cuda::TimingCache::parse(kept.get(key).value_or(""), "", {});
  const cuda::TimingCache known = timings;

  Compiled compiled;
  for (const std::string& target : targets) {
    const bool is_cpu = target == plan::kCpuTarget;
    compiled.programs.push_back(
        {target, owned_bytes(is_cpu ? "" : compile_for_gpu(plan, target, options, device, timings))});
  }
  compiled.timing_cache = timings.serialise();
  if (!options.timing_cache_path.empty()) update_timing_file(options.timing_cache_path, timings, options.log);
  if (!is_given && timings != known) kept.put(key, compiled.timing_cache);
  return compiled;
}

std::string why_no_compiler(const OpenDevice& gpu) {
  const cuda::Target target = cuda::target_of(*gpu.device);
  const cuda::CompilerStatus compiler = cuda::compiler_status_for(target);
  if (!compiler.why_not.empty()) return compiler.why_not;
  const lower::DeviceInfo& info = gpu->info();
  const std::string release = plan::cuda_version_text(compiler.version);
  if (std::ranges::count(compiler.architectures, target.architecture) == 0) {
    return str("NVRTC {} does not know {}; to get one that does, {}", release, info.target,
               cuda::how_to_get_compiler(target));
  }
  if (compiler.version / 1000 > info.driver_version / 1000) {
    return str("NVRTC {} makes code that a driver for CUDA {} cannot load; update the driver, or get NVRTC {}: {}",
               release, plan::cuda_version_text(info.driver_version), info.driver_version / 1000,
               cuda::how_to_get_compiler(target));
  }
  return {};
}

std::optional<Bytes> find_respecialised(const plan::Plan& plan, const OpenDevice& gpu) {
  std::optional<std::string> bytes = DiskCache("programs", kProgramLimitBytes).get(program_key(plan, gpu));
  if (!bytes) return {};
  return owned_bytes(std::move(*bytes));
}

Bytes respecialise(const plan::Plan& plan, const OpenDevice& gpu, const Options& options) {
  Options as_built = options;
  as_built.target_driver = 0;
  restore_compile_options(as_built, plan.options);
  Bytes program = compile_targets(plan, {gpu->info().target}, as_built, gpu).programs[0].bytes;
  DiskCache("programs", kProgramLimitBytes).put(program_key(plan, gpu), program.text());
  return program;
}

}  // namespace cam::compile
