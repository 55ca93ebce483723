// Building engines from ONNX models, with TensorRT's interface.
#pragma once

#include "NvInferLayers.h"
#include "NvInferRuntime.h"

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names and sizes are TensorRT's.
namespace nvinfer1 {

enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4,
  kREFIT_INDIVIDUAL,
  kSTRICT_NANS,
  kMONITOR_MEMORY,
  kFP4,
  kEDITABLE_TIMING_CACHE,
  kDISTRIBUTIVE_INDEPENDENCE,
  kSTRICT_TYPES,
  kENABLE_TACTIC_HEURISTIC
};
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED, kEXPLICIT_PRECISION };
enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY
};
enum class DeviceType : int32_t { kGPU, kDLA };
enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY };
enum class RuntimePlatform : int32_t { kSAME_AS_BUILD, kWINDOWS_AMD64 };
enum class TilingOptimizationLevel : int32_t { kNONE, kFAST, kMODERATE, kFULL };
enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
enum class PreviewFeature : int32_t {
  kPROFILE_SHARING_0806,
  kALIASED_PLUGIN_IO_10_03,
  kRUNTIME_ACTIVATION_RESIZE_10_10,
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805
};
enum class CalibrationAlgoType : int32_t {
  kLEGACY_CALIBRATION,
  kENTROPY_CALIBRATION,
  kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION
};
enum class LayerType : int32_t {
  kCONVOLUTION,
  kCAST,
  kACTIVATION,
  kPOOLING,
  kLRN,
  kSCALE,
  kSOFTMAX,
  kDECONVOLUTION,
  kCONCATENATION,
  kELEMENTWISE,
  kPLUGIN,
  kUNARY,
  kPADDING,
  kSHUFFLE,
  kREDUCE,
  kTOPK,
  kGATHER,
  kMATRIX_MULTIPLY,
  kRAGGED_SOFTMAX,
  kCONSTANT,
  kIDENTITY,
  kPLUGIN_V2,
  kSLICE,
  kSHAPE,
  kPARAMETRIC_RELU,
  kRESIZE,
  kTRIP_LIMIT,
  kRECURRENCE,
  kITERATOR,
  kLOOP_OUTPUT,
  kSELECT,
  kFILL,
  kQUANTIZE,
  kDEQUANTIZE,
  kCONDITION,
  kCONDITIONAL_INPUT,
  kCONDITIONAL_OUTPUT,
  kSCATTER,
  kEINSUM,
  kASSERTION,
  kONE_HOT,
  kNON_ZERO,
  kGRID_SAMPLE,
  kNMS,
  kREVERSE_SEQUENCE,
  kNORMALIZATION,
  kPLUGIN_V3,
  kSQUEEZE,
  kUNSQUEEZE,
  kCUMULATIVE,
  kDYNAMIC_QUANTIZE,
  kFULLY_CONNECTED
};
using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;
using TacticSources = uint32_t;

// Its network owns it.
class TENSORRTAPI ITensor {
 public:
  virtual ~ITensor() = default;
  virtual const char* getName() const noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
  virtual void setDimensions(const Dims& dimensions) noexcept = 0;
  virtual DataType getType() const noexcept = 0;
  virtual void setType(DataType type) noexcept = 0;
  virtual TensorFormats getAllowedFormats() const noexcept = 0;
  virtual void setAllowedFormats(TensorFormats formats) noexcept = 0;
  virtual bool setDynamicRange(float min, float max) noexcept = 0;
  virtual bool dynamicRangeIsSet() const noexcept = 0;
  virtual bool isNetworkInput() const noexcept = 0;
  virtual bool isNetworkOutput() const noexcept = 0;
  virtual bool isShapeTensor() const noexcept = 0;
  bool isExecutionTensor() const noexcept { return !isShapeTensor(); }
};

// One ONNX node. Its network owns it.
class TENSORRTAPI ILayer {
 public:
  virtual ~ILayer() = default;
  virtual const char* getName() const noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual LayerType getType() const noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  virtual void setPrecision(DataType dataType) noexcept = 0;
  virtual DataType getPrecision() const noexcept = 0;
  virtual bool precisionIsSet() const noexcept = 0;
  virtual void resetPrecision() noexcept = 0;
  virtual void setOutputType(int32_t index, DataType dataType) noexcept = 0;
  virtual DataType getOutputType(int32_t index) const noexcept = 0;
  virtual bool outputTypeIsSet(int32_t index) const noexcept = 0;
  virtual void resetOutputType(int32_t index) noexcept = 0;
};

// One ONNX model, which nvonnxparser::IParser reads into it.
class TENSORRTAPI INetworkDefinition : public INoCopy, public LayerByLayer {
 public:
  virtual const char* getName() const noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual ILayer* getLayer(int32_t index) const noexcept = 0;
  virtual void markOutput(ITensor& tensor) noexcept = 0;
  virtual void unmarkOutput(ITensor& tensor) noexcept = 0;
  virtual bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept = 0;
  static bool hasImplicitBatchDimension() noexcept { return false; }
};

// Its builder owns it.
class TENSORRTAPI IOptimizationProfile {
 public:
  virtual ~IOptimizationProfile() = default;
  virtual bool setDimensions(const char* inputName, OptProfileSelector select, const Dims& dims) noexcept = 0;
  virtual Dims getDimensions(const char* inputName, OptProfileSelector select) const noexcept = 0;
  virtual bool setShapeValues(const char* inputName, OptProfileSelector select, const int32_t* values,
                              int32_t nbValues) noexcept = 0;
  virtual bool setShapeValuesV2(const char* inputName, OptProfileSelector select, const int64_t* values,
                                int32_t nbValues) noexcept = 0;
  virtual bool isValid() const noexcept = 0;
};

class TENSORRTAPI IInt8Calibrator {
 public:
  virtual ~IInt8Calibrator() = default;
  virtual int32_t getBatchSize() const = 0;
  // Sets the address of each named input; false when there are no more batches.
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) = 0;
  virtual const void* readCalibrationCache(size_t& length) = 0;
  virtual void writeCalibrationCache(const void* ptr, size_t length) = 0;
  virtual CalibrationAlgoType getAlgorithm() = 0;
};

class TENSORRTAPI IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
};

class TENSORRTAPI IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
};

class TENSORRTAPI IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
};

// It calibrates by percentile, and the four functions of its own are not called.
class TENSORRTAPI IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }
  virtual double getQuantile() const = 0;
  virtual double getRegressionCutoff() const = 0;
  virtual const void* readHistogramCache(size_t& length) = 0;
  virtual void writeHistogramCache(const void* ptr, size_t length) = 0;
};

class TENSORRTAPI IProgressMonitor {
 public:
  virtual ~IProgressMonitor() = default;
  virtual void phaseStart(const char* phaseName, const char* parentPhase, int32_t nbSteps) noexcept = 0;
  // False cancels the build.
  virtual bool stepComplete(const char* phaseName, int32_t step) noexcept = 0;
  virtual void phaseFinish(const char* phaseName) noexcept = 0;
};

// Entries are kept for each GPU apart, so there is never a mismatch to ignore.
class TENSORRTAPI ITimingCache : public INoCopy {
 public:
  virtual IHostMemory* serialize() const noexcept = 0;
  virtual bool combine(const ITimingCache& inputCache, bool ignoreMismatch) noexcept = 0;
  virtual bool reset() noexcept = 0;
};

class TENSORRTAPI IBuilderConfig : public INoCopy {
 public:
  virtual void setFlags(BuilderFlags builderFlags) noexcept = 0;
  virtual BuilderFlags getFlags() const noexcept = 0;
  void setFlag(BuilderFlag flag) noexcept { setFlags(getFlags() | 1U << static_cast<uint32_t>(flag)); }
  void clearFlag(BuilderFlag flag) noexcept { setFlags(getFlags() & ~(1U << static_cast<uint32_t>(flag))); }
  bool getFlag(BuilderFlag flag) const noexcept { return (getFlags() >> static_cast<uint32_t>(flag) & 1U) != 0; }

  virtual int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  virtual bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept = 0;
  virtual IInt8Calibrator* getInt8Calibrator() const noexcept = 0;
  virtual void setBuilderOptimizationLevel(int32_t level) noexcept = 0;
  virtual int32_t getBuilderOptimizationLevel() const noexcept = 0;
  virtual ITimingCache* createTimingCache(const void* blob, size_t size) const noexcept = 0;
  virtual bool setTimingCache(const ITimingCache& cache, bool ignoreMismatch) noexcept = 0;
  virtual const ITimingCache* getTimingCache() const noexcept = 0;
  virtual void setProgressMonitor(IProgressMonitor* monitor) noexcept = 0;
  virtual void setDefaultDeviceType(DeviceType deviceType) noexcept = 0;
  virtual void setEngineCapability(EngineCapability capability) noexcept = 0;

  // These steer parts of TensorRT that camshaft has no need of.
  virtual void setMemoryPoolLimit(MemoryPoolType pool, size_t poolSize) noexcept = 0;
  virtual size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept = 0;
  void setMaxWorkspaceSize(size_t size) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size); }
  size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
  static void setProfileStream(cudaStream_t) noexcept {}
  static void setProfilingVerbosity(ProfilingVerbosity) noexcept {}
  static void setAvgTimingIterations(int32_t) noexcept {}
  static void setMinTimingIterations(int32_t) noexcept {}
  static void setMaxAuxStreams(int32_t) noexcept {}
  static void setDLACore(int32_t) noexcept {}
  static void setPreviewFeature(PreviewFeature, bool) noexcept {}
  static void setHardwareCompatibilityLevel(HardwareCompatibilityLevel) noexcept {}
  static bool setTilingOptimizationLevel(TilingOptimizationLevel) noexcept { return true; }
  static void setMaxNbTactics(int32_t) noexcept {}
  static void setQuantizationFlag(QuantizationFlag) noexcept {}
  static void setDeviceType(const ILayer*, DeviceType) noexcept {}
  static bool setTacticSources(TacticSources) noexcept { return true; }
  static TacticSources getTacticSources() noexcept { return 0; }
  static bool canRunOnDLA(const ILayer*) noexcept { return false; }
};

class TENSORRTAPI IBuilder : public INoCopy {
 public:
  virtual INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept = 0;
  INetworkDefinition* createNetwork() noexcept { return createNetworkV2(0); }
  virtual IBuilderConfig* createBuilderConfig() noexcept = 0;
  virtual IOptimizationProfile* createOptimizationProfile() noexcept = 0;
  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept = 0;
  virtual ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept = 0;
  virtual bool isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept = 0;
  // Batch 1 to this on the inputs' leading axis, unless the configuration has a profile.
  virtual void setMaxBatchSize(int32_t batchSize) noexcept = 0;
  virtual int32_t getMaxBatchSize() const noexcept = 0;
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual ILogger* getLogger() const noexcept = 0;
  static bool platformHasFastFp16() noexcept { return true; }
  static bool platformHasFastInt8() noexcept { return true; }
  static bool platformHasTf32() noexcept { return true; }
  static int32_t getNbDLACores() noexcept { return 0; }
  static IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }

  // Version 7 kept the configuration on the builder.
  virtual ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept = 0;
  virtual void setFp16Mode(bool mode) noexcept = 0;
  virtual bool getFp16Mode() const noexcept = 0;
  virtual void setInt8Mode(bool mode) noexcept = 0;
  virtual bool getInt8Mode() const noexcept = 0;
  virtual void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept = 0;
  static void setMaxWorkspaceSize(size_t) noexcept {}
};

// Null if the library is for another version than the headers.
TENSORRTAPI IBuilder* createInferBuilder(ILogger& logger, int32_t headerVersion = NV_TENSORRT_VERSION) noexcept;

}  // namespace nvinfer1
// NOLINTEND(readability-identifier-naming, performance-enum-size)
