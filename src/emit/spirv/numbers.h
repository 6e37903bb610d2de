#pragma once

#include <cstdint>

// The part of the SPIR-V and OpenCL.std specifications that Despina uses.

namespace despina::emit::spv {

// clang-format off
enum class Code : uint16_t {
  ExtInstImport = 11, ExtInst = 12, MemoryModel = 14, EntryPoint = 15, ExecutionMode = 16,
  Capability = 17,
  TypeVoid = 19, TypeBool = 20, TypeInt = 21, TypeFloat = 22, TypeVector = 23, TypeArray = 28,
  TypePointer = 32, TypeFunction = 33,
  ConstantTrue = 41, ConstantFalse = 42, Constant = 43, ConstantComposite = 44,
  Function = 54, FunctionParameter = 55, FunctionEnd = 56,
  Variable = 59, Load = 61, Store = 62, InBoundsPtrAccessChain = 70, Decorate = 71,
  CompositeConstruct = 80, CompositeExtract = 81,
  ConvertFToU = 109, ConvertFToS = 110, ConvertSToF = 111, ConvertUToF = 112, UConvert = 113,
  SConvert = 114, FConvert = 115, ConvertPtrToU = 117, ConvertUToPtr = 120, Bitcast = 124,
  FNegate = 127, IAdd = 128, FAdd = 129, ISub = 130, FSub = 131, IMul = 132, FMul = 133,
  UDiv = 134, SDiv = 135, FDiv = 136, UMod = 137, SRem = 138,
  LogicalNotEqual = 165, LogicalOr = 166, LogicalAnd = 167, LogicalNot = 168, Select = 169,
  IEqual = 170, INotEqual = 171, UGreaterThan = 172, SGreaterThan = 173, UGreaterThanEqual = 174,
  SGreaterThanEqual = 175, ULessThan = 176, SLessThan = 177, ULessThanEqual = 178,
  SLessThanEqual = 179,
  FOrdEqual = 180, FUnordNotEqual = 183, FOrdLessThan = 184, FOrdGreaterThan = 186,
  FOrdLessThanEqual = 188, FOrdGreaterThanEqual = 190,
  ShiftRightLogical = 194, ShiftRightArithmetic = 195, ShiftLeftLogical = 196, BitwiseOr = 197,
  BitwiseXor = 198, BitwiseAnd = 199,
  ControlBarrier = 224, MemoryBarrier = 225, AtomicExchange = 229, AtomicCompareExchange = 230,
  AtomicIAdd = 234, AtomicSMin = 236, AtomicUMin = 237, AtomicSMax = 238, AtomicUMax = 239,
  AtomicAnd = 240, AtomicOr = 241, AtomicXor = 242,
  Label = 248, Branch = 249, BranchConditional = 250, Return = 253,
  GroupNonUniformShuffle = 345,
};

enum Capability : uint8_t {
  kAddresses = 4, kKernel = 6, kFloat64 = 10, kInt64 = 11, kInt64Atomics = 12, kInt16 = 22,
  kInt8 = 39, kSubgroupDispatch = 58, kGroupNonUniformShuffle = 65,
};

enum StorageClass : uint8_t {
  kUniformConstant = 0, kInput = 1, kWorkgroupStorage = 4, kCrossWorkgroup = 5,
  kFunctionStorage = 7,
};

enum BuiltIn : uint8_t {
  kNumWorkgroups = 24, kWorkgroupId = 26, kSubgroupId = 40, kSubgroupLocalInvocationId = 41,
};

enum Decoration : uint8_t {
  kBuiltIn = 11, kConstant = 22, kAlignment = 44,
};

enum ExecutionMode : uint8_t { kLocalSize = 17, kContractionOff = 31, kSubgroupSize = 35 };
enum MemoryAccess : uint8_t { kVolatile = 1, kAligned = 2 };
enum Scope : uint8_t { kCrossDevice = 0, kDevice = 1, kWorkgroup = 2, kSubgroup = 3 };

enum Semantics : uint16_t {
  kRelaxed = 0, kAcquire = 2, kRelease = 4, kAcquireRelease = 8, kSequentiallyConsistent = 0x10,
  kWorkgroupMemory = 0x100, kCrossWorkgroupMemory = 0x200,
};

/// The functions of OpenCL.std that are not found by their C name.
enum class Library : uint8_t {
  Ceil = 12, Exp2 = 20, FAbs = 23, Floor = 25, Fma = 26, FMax = 27, FMin = 28, Rint = 53,
  Rsqrt = 56, Sqrt = 61, Trunc = 66, Printf = 184, UMulHi = 203,
};
// clang-format on

}  // namespace despina::emit::spv
