#pragma once

// Marks a function whose loops are worth compiling a second time for processors with AVX2. All
// that it calls is inlined into it. It must not throw.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define DESPINA_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define DESPINA_VECTORISED
#endif
